"""Every family and weight format gives the same bits whatever happens to the group."""

import os
import signal

import pytest

from elastic.operating import members, scale
from elastic.traffic import Traffic, reference_outputs
from harness.cases import CASES
from harness.server import Server, wait_until

STREAMS = 6
# Between them, these have each kind of cache and of packed expert.
QUICK = ("deepseek_v3-fp8", "gpt_oss-mxfp4", "glm4_moe-fp8-channels", "kimi_k2-int4")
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


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow) for name in CASES]
)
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
