"""The whole server on emulated GPUs, through the script that checks real ones."""

import os
import subprocess

import pytest

from elastic.operating import admin_address, joiner, members, scale
from harness.completions import generate
from harness.server import PATIENCE, ROOT, SHOAL, Server, refusal, wait_until

EMULATED = SHOAL.with_name("shoal_emulated")
EMULATED_NCCL = SHOAL.parents[1] / "emulated/libnccl.so.2"
WITH_NCCL = {"LD_LIBRARY_PATH": str(EMULATED_NCCL.parent)}
NCCL = ("--all2all-backend", "nccl")

# The first two are also served by other tests here.
QUICK_ON_EMULATOR = ["mixtral", "olmoe", "deepseek_v3-fp8", "gpt_oss-mxfp4", "qwen3_next"]

needs_nccl = pytest.mark.skipif(not EMULATED_NCCL.exists(), reason="the build found no nccl.h")


@pytest.fixture(scope="module")
def kit(request, tmp_path_factory):
    from gpu.make_models import make_models
    from harness.cases import CASES

    folder = tmp_path_factory.mktemp("kit")
    make_models(
        folder / "models", CASES if request.config.getoption("--full") else QUICK_ON_EMULATOR
    )
    return folder


@pytest.fixture
def emulated(monkeypatch):
    monkeypatch.setattr("harness.server.SHOAL", EMULATED)


def shared_by(server, workers):
    status = server.status()
    holders = sum(worker["experts"] > 0 for worker in status["workers"])
    return status["phase"] == "serving" and holders == workers


@pytest.mark.parametrize(
    ("part", "backend"),
    [
        ("parity", "auto"),
        ("elastic", "auto"),
        ("elastic", "ucx"),
        pytest.param("elastic", "gpudirect", marks=pytest.mark.slow),
        pytest.param("elastic", "nccl", marks=needs_nccl),
    ],
)
def test_the_check_passes(kit, part, backend):
    places = {
        "SHOAL_KIT": kit,
        "SHOAL_PROGRAMS": SHOAL.parent,
        "SHOAL_SUFFIX": "_emulated",
        "SHOAL_PATIENCE": str(9 * PATIENCE),
    }
    # In one large step, an emulated kernel can take so long that its worker seems to hang.
    places["SHOAL_STEP_TOKENS"] = "100"
    result = subprocess.run(
        [ROOT / "tests/gpu/check", part],
        env=os.environ | places | WITH_NCCL | {"SHOAL_BACKENDS": backend},
        capture_output=True,
        text=True,
        timeout=10 * PATIENCE,
    )
    assert result.stdout.endswith("PASSED\n"), result.stdout + result.stderr


@pytest.mark.parametrize(("flags", "transport"), [((), "tcp"), (("--gpudirect",), "tcp+gpudirect")])
def test_gpus_that_share_no_memory_give_the_same_answers(kit, emulated, flags, transport):
    flags += ("--all2all-backend", "ucx", "--worker-memory", "256MiB")
    with Server(kit / "models/mixtral", *flags, env={"UCX_TLS": "tcp"}) as server:

        def answers():
            return generate(server, [list(range(5, 65)), [8, 9]], 4, seed=1)

        alone = answers()
        scale(server, 2)
        wait_until(lambda: shared_by(server, 2), "both have experts")
        assert {worker["transport"] for worker in members(server).values()} == {transport}
        assert answers() == alone


def test_auto_takes_gpus_and_a_worker_joins_from_outside(kit, emulated):
    with Server(kit / "models/mixtral") as server:
        with joiner(admin_address(server), "--device", "cpu") as without:
            assert without.process.wait(PATIENCE) == 1 and "CUDA_SM90" in without.log
        with joiner(admin_address(server), "--gpu", 1):
            wait_until(lambda: shared_by(server, 2), "it has joined")
            workers = members(server).values()
            assert {worker["transport"] for worker in workers} == {"cuda_ipc"}
            assert server.status()["kernel_target"] == "CUDA_SM90"
            assert server.metric("shoal_graph_captures_total") > 0


@needs_nccl
def test_a_fault_in_nccl_is_repaired_and_changes_no_answer(kit, emulated, tmp_path):
    fault = tmp_path / "fault"
    env = WITH_NCCL | {"SHOAL_EMULATE_NCCL_FAULT": str(fault)}
    with Server(kit / "models/mixtral", *NCCL, "--worker-memory", "256MiB", env=env) as server:

        def answers():
            return generate(server, [[5, 6, 7], [8, 9]], 4, seed=1)

        alone = answers()
        scale(server, 3)
        wait_until(lambda: shared_by(server, 3), "all have experts")
        assert {worker["transport"] for worker in members(server).values()} == {"nccl"}
        assert answers() == alone
        fault.touch()
        assert answers() == alone
        assert "NCCL cannot exchange messages: an emulated error" in server.log
        assert server.status()["failures"] == 1


def test_nccl_that_cannot_be_had_is_one_clear_line(kit, emulated, tmp_path, monkeypatch):
    assert "is for GPUs" in refusal(kit / "models/mixtral", *NCCL, "--device", "cpu")
    # The host may have a good one further along the path.
    (tmp_path / "libnccl.so.2").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    assert "--all2all-backend nccl" in refusal(kit / "models/mixtral", *NCCL)


def test_kernels_that_disagree_with_the_cpu_do_not_serve(kit, emulated):
    with Server(kit / "models/mixtral", env={"SHOAL_EMULATE_WRONG_MMA": "1"}, wait=False) as server:
        assert server.process.wait(PATIENCE) == 1
        assert "fail their check" in server.log


def test_cuda_without_a_gpu_is_one_clear_line(kit, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "CUDA" in refusal(kit / "models/mixtral", "--device", "cuda")
