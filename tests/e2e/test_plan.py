"""`shoal plan` needs only config.json, and its answers are those that `shoal serve` gets."""

import json
import os
import shutil
from contextlib import ExitStack

import pytest

from elastic.operating import admin_address, joiner
from harness.cases import CASES
from harness.checkpoints import build_model, edit_json, save_checkpoint
from harness.completions import generate
from harness.families import DEEPSEEK_V4_PRO_COUNTS, FAMILIES
from harness.processes import cpu_seconds, pss_bytes
from harness.server import PATIENCE, Server, Shoal, refusal, wait_until
from hub.mock_hub import NAME, MockHub

MIB = 2**20
BF16_BYTES = 2
CONTEXT = ("--max-model-len", 512)

# The experts and widths of Kimi K2, which are 2 TB in BF16.
HUGE = {
    "model_type": "qwen3_moe",
    "vocab_size": 163840,
    "hidden_size": 7168,
    "num_hidden_layers": 61,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "num_experts": 384,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 2048,
    "max_position_embeddings": 131072,
}

DEEPSEEK_V4_PRO = CASES["deepseek_v4-fp4"].with_settings(
    **DEEPSEEK_V4_PRO_COUNTS,
    vocab_size=129280,
    eos_token_id=1,
    hidden_size=7168,
    moe_intermediate_size=3072,
    num_attention_heads=128,
    head_dim=512,
    q_lora_rank=1536,
    o_groups=16,
    o_lora_rank=1024,
    sliding_window=128,
    index_n_heads=64,
    index_head_dim=128,
    index_topk=1024,
    routed_scaling_factor=2.5,
    swiglu_limit=10.0,
    max_position_embeddings=1048576,
    rope_scaling=FAMILIES["deepseek_v4"]["rope_scaling"]
    | {"original_max_position_embeddings": 65536},
)


def run_plan(*arguments, env=None):
    """Returns its stdout, exit status and stderr."""
    with Shoal("plan", *arguments, env=env) as shoal:
        return shoal.process.stdout.read(), shoal.process.wait(PATIENCE), shoal.log


def plan(*arguments, env=None):
    text, status, log = run_plan(*arguments, "--json", env=env)
    assert status == 0, log
    return json.loads(text)


def group_of(figures, workers):
    (group,) = (group for group in figures["groups"] if group["workers"] == workers)
    return group


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    built = build_model("olmoe", intermediate_size=512)
    return save_checkpoint(built, tmp_path_factory.mktemp("planned"))


@pytest.fixture(scope="module")
def tight(model):
    """Flags that leave a worker room for 15 of the 39 experts, and for 3 MiB of KV."""
    figures = plan(model)
    fixed = figures["dense_bytes"] + figures["workspace_bytes"]
    return "--worker-memory", fixed + 15 * figures["expert_bytes"] + 3 * MIB


@pytest.fixture
def huge(model, tmp_path):
    folder = shutil.copytree(model, tmp_path / "huge", ignore=shutil.ignore_patterns("model*"))
    (folder / "config.json").write_text(json.dumps(HUGE))
    return folder


@pytest.mark.parametrize(
    ("tightly", "flags"),
    [
        (True, ("-dp", 3)),
        (True, ("-dp", 3, *CONTEXT)),
        (True, ("-dp", 4, *CONTEXT, "--eplb-config.num_redundant_experts", 13)),
        (True, ("-dp", 2, "-q", "int8", "--max-num-batched-tokens", 64)),
        (False, ("-dp", 2, "--kv-cache-tokens", 1000, "--eplb-config.num_redundant_experts", 2)),
    ],
    ids=["default context", "set context", "replicas", "quantised", "shared host"],
)
def test_the_figures_are_those_of_the_server(model, tight, tightly, flags):
    arguments = (model, *flags, *(tight if tightly else ()))
    group = group_of(plan(*arguments), flags[1])
    with Server(*arguments) as server:
        assert server.get("/v1/models").json()["data"][0]["max_model_len"] == group["max_model_len"]

        def fullest():
            status = server.status()
            worker = max(status["workers"], key=lambda worker: worker["experts"])
            return worker["experts"], worker["kv_pages"] * status["kv_page_tokens"]

        generate(server, [[1]] * flags[1], 2)
        assert fullest() == (group["experts"], group["kv_tokens"])


def test_the_fewest_workers_start_and_fewer_are_refused(model, tight):
    fewest = plan(model, *tight, *CONTEXT)["fewest_workers"]
    assert fewest == 3
    with Server(model, *tight, *CONTEXT, "-dp", fewest) as server:
        generate(server, [[1] * 510], 2)

    too_few = (model, *tight, *CONTEXT, "-dp", fewest - 1)
    text, status, log = run_plan(*too_few)
    assert (status, log.splitlines()) == (1, [refusal(*too_few)])
    assert "does not fit" in text and "Fewest workers that fit: 3\n" in text


@pytest.mark.parametrize("spare", [0, -1], ids=["enough", "one too few"])
def test_the_fewest_that_survive_a_loss(model, tight, spare):
    workers = plan(model, *tight, *CONTEXT)["fewest_to_survive_a_loss"] + spare
    # They join from outside, so that nothing replaces the one that is lost.
    flags = ("-dp", workers, "-dpl", 0, "--repair-timeout", 60 if spare == 0 else 1)
    with (
        Server(model, *CONTEXT, *flags, wait=False) as server,
        ExitStack() as stack,
    ):
        for _ in range(workers):
            last = stack.enter_context(joiner(admin_address(server), *tight))
        server.wait_until_serving()
        before = generate(server, [[1, 2]], 4, seed=1)
        last.process.kill()
        wait_until(lambda: server.status()["failures"] == 1, "the loss is seen")
        if spare == 0:
            assert generate(server, [[1, 2]], 4, seed=1) == before
        else:
            assert "too few workers" in server.post("/v1/completions", {"prompt": [1]}).text
        server.process.terminate()


def test_sizes_follow_from_the_config(huge):
    figures = plan(huge, "--worker-memory", "200GB", *CONTEXT)
    assert (figures["expert_layers"], figures["experts_per_layer"]) == (61, 384)
    padding = figures["expert_bytes"] - 3 * 7168 * 2048 * BF16_BYTES
    assert 0 <= padding <= 4096
    assert figures["kv_bytes_per_token"] == 61 * 2 * 8 * 128 * BF16_BYTES
    dense = 7168 * (2 * 163840 + 61 * (2 * (64 + 8) * 128 + 384)) * BF16_BYTES
    assert figures["dense_bytes"] == pytest.approx(dense, rel=0.001)
    assert (figures["fewest_workers"], figures["fewest_to_survive_a_loss"]) == (12, 13)
    for group in figures["groups"]:
        assert group["fits"] == (group["workers"] >= 12)
        assert not group["fits"] or group["weight_bytes"] + group["kv_bytes"] <= 200e9


@pytest.mark.parametrize(("gpus", "experts"), [(16, 1464), (20, 1172)])
def test_deepseek_v4_pro(gpus, experts, tmp_path):
    config = DEEPSEEK_V4_PRO.publish_without_weights(tmp_path) / "config.json"
    figures = plan(config, "--gpu-memory", "141GB", "-dp", gpus)
    assert (figures["expert_layers"], figures["experts_per_layer"]) == (61, 384)
    assert figures["expert_bytes"] == 3 * 7168 * 3072 // 32 * 17  # 32 weights and their scale.
    # The sum of the published tensors, without routed experts and the prediction head.
    # GPUs add a scale of two bytes to each 64 weights in FP8.
    assert 28.7e9 <= figures["dense_bytes"] <= 28.7e9 * (1 + 2 / 64)
    compressed = (30 * (512 + 128) / 4 + 31 * 512 / 128) * BF16_BYTES
    assert figures["kv_bytes_per_token"] == pytest.approx(compressed, rel=0.05)

    group = group_of(figures, gpus)
    assert group["fits"] and group["survives_a_loss"]
    assert (group["experts"], group["max_model_len"]) == (experts, 1048576)
    assert group["weight_bytes"] >= figures["dense_bytes"] + experts * figures["expert_bytes"]
    assert group["weight_bytes"] + group["kv_bytes"] <= figures["memory_bytes"]


def test_gpus_that_are_not_here(huge):
    def memory(*flags):
        figures = plan(huge, *flags)
        assert figures["device"] == "cuda" and figures["fewest_workers"] > 1
        return figures["memory_bytes"]

    assert memory("--device", "cuda") == 72e9
    assert memory("--gpu-memory", "140GB", "--gpu-memory-utilization", 0.5) == 70e9
    assert memory("--device", "cuda", "--worker-memory", "100GB") == 100e9


def test_no_group_fits(huge):
    assert plan(huge, "--worker-memory", "1GB")["fewest_workers"] is None
    text, status, _ = run_plan(huge, "--worker-memory", "1GB")
    assert status == 0 and "Fewest workers that fit: none" in text


def test_a_huge_model_costs_the_plan_and_the_coordinator_little(huge):
    with Shoal("plan", huge, "--device", "cuda") as shoal:
        assert "Fewest" in shoal.process.stdout.read()
        os.waitid(os.P_PID, shoal.process.pid, os.WEXITED | os.WNOWAIT)
        assert cpu_seconds(shoal.process.pid) < 1
    with Server(huge, "--load-format", "dummy", "-dp", 40, "-dpl", 0, wait=False) as server:
        admin_address(server)
        assert pss_bytes(server.process.pid) < 200 * MIB


def test_a_file_or_a_name_in_place_of_the_folder(model, tight, tmp_path):
    expected = plan(model, *tight)
    assert plan(shutil.copy(model / "config.json", tmp_path / "any.json"), *tight) == expected
    with MockHub().running() as hub:
        env = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0"}
        hub.files["config.json"] = (model / "config.json").read_bytes()
        assert plan(NAME, *tight, env=env) == expected
        assert hub.downloads == [("config.json", 0)]

        # What is cached, and may have its weights, stays in use.
        cached, hub.commit = hub.commit, "b" * 40
        assert plan(NAME, *tight, env=env) == expected
        assert (tmp_path / "models--owner--model/refs/main").read_text() == cached
    assert plan(NAME, *tight, env=env | {"HF_HUB_OFFLINE": "1"}) == expected


def test_a_modelopt_checkpoint_does_not_pass_for_bf16(model, tmp_path):
    with MockHub().running() as hub:
        env = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0"}
        hub.files["config.json"] = (model / "config.json").read_bytes()
        hub.files["hf_quant_config.json"] = b'{"quantization": {"quant_algo": "NVFP4"}}'
        text, status, log = run_plan(NAME, env=env)
    assert (text, status) == ("", 1) and "ModelOpt" in log


def test_a_config_file_of_the_server(model, tight, tmp_path):
    path = tmp_path / "serve.yaml"
    path.write_text(f"port: 9000\ndata-parallel-size: 5\nworker-memory: {tight[1]}\n")
    assert plan(model, "--config", path) == plan(model, "-dp", 5, *tight)


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (("--max-model-len", 200000), "131072"),
        (("--device", "cpu", "--all2all-backend", "nccl"), "--all2all-backend"),
        (("--device", "cpu", "--gpudirect"), "--gpudirect"),
        (("--device", "cpu", "--gpu-memory", "80GB"), "--gpu-memory"),
    ],
)
def test_bad_flags(huge, flags, named):
    text, status, log = run_plan(huge, *flags)
    assert (text, status) == ("", 1) and named in log


def test_a_bad_config_is_refused_as_by_the_server(huge):
    with edit_json(huge / "config.json") as config:
        config["model_type"] = "herring"
    assert run_plan(huge) == ("", 1, refusal(huge) + "\n")
    (huge / "config.json").unlink()
    assert "config.json" in run_plan(huge)[2]
