"""Every family and weight format gives the same bits whatever happens to the group."""

import os
import signal

import pytest

from elastic.operating import members, scale
from elastic.traffic import Traffic, reference_outputs
from harness.cases import CASES, parameters
from harness.families import DEEPSEEK_V4_PRO_COUNTS
from harness.server import Server, wait_until

STREAMS = 6
# Between them, these have each kind of cache and of packed expert.
QUICK = (
    "deepseek_v3-fp8",
    "gpt_oss-mxfp4",
    "glm4_moe-fp8-channels",
    "kimi_k2-int4",
    "qwen3_5_moe-fp8",
    "deepseek_v4-fp4",
)
# This policy places experts afresh, so a rebalance moves some. Without a prefix cache, the streams
# spread over the workers.
FLAGS = (
    *("--eplb-config", '{"policy": "deepseek", "window_size": 50, "step_interval": 100}'),
    "--no-enable-prefix-caching",
)


def spread_over(server, size):
    def busy():
        status = server.status()
        running = [worker["running"] for worker in status["workers"]]
        return status["phase"] == "serving" and len(running) == size and all(running)

    scale(server, size)
    wait_until(busy, f"{size} workers have requests")


@pytest.mark.parametrize("name", parameters(CASES, QUICK))
def test_workers_a_rebalance_a_move_and_a_kill_change_no_bit(name, tmp_path):
    CASES[name].publish(CASES[name].build(), tmp_path)
    with (
        Server(tmp_path, *FLAGS) as server,
        Traffic(server, reference_outputs(server, STREAMS)) as traffic,
    ):
        spread_over(server, 3)
        traffic.flow()

        wait_until(lambda: server.metric("shoal_eplb_moved_bytes_total") > 0, "a rebalance is done")
        traffic.flow()

        spread_over(server, 2)
        traffic.flow()
        status = server.status()
        assert status["handovers"] > 0 and (status["replays"], status["failures"]) == (0, 0)

        busiest = max(members(server).values(), key=lambda worker: worker["running"])
        os.kill(busiest["pid"], signal.SIGKILL)
        wait_until(lambda: server.status()["replays"] > 0, "its requests are replayed")
        traffic.flow()


@pytest.mark.slow
def test_the_layers_and_experts_of_deepseek_v4_pro_scale_from_16_to_20_and_back(tmp_path):
    narrow = CASES["deepseek_v4-fp4"].with_settings(
        **DEEPSEEK_V4_PRO_COUNTS,
        hidden_size=128,
        moe_intermediate_size=64,
        num_attention_heads=2,
        o_groups=1,
    )
    model = narrow.publish_without_weights(tmp_path)
    flags = ("--load-format", "dummy", "--kv-cache-tokens", 32768, "--threads", 1, *FLAGS)
    with Server(model, *flags) as server:
        expected = reference_outputs(server, streams=32, max_tokens=80)
    # Weights that gave the same logits for every input would hide any fault.
    assert len({output[-1][1] for output in expected}) > 16

    with Server(model, *flags, "-dp", 16) as server:
        with Traffic(server, expected) as traffic:
            for size in (20, 16):
                spread_over(server, size)
                shares = [worker["experts"] for worker in members(server).values()]
                assert sum(shares) == 61 * 384 and min(shares) > 0
                traffic.flow()
        status = server.status()
        assert status["handovers"] > 0 and (status["replays"], status["failures"]) == (0, 0)
