"""A request's tokens and logprobs do not depend on how, where or beside what it is computed."""

from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import pytest

from harness.cases import CASES, parameters
from harness.checkpoints import build_model, random_tokens, save_checkpoint
from harness.completions import generate, open_stream, score
from harness.families import FAMILIES, STATEFUL
from harness.server import Server, wait_until

# On both sides of the likely sizes of tiles, pages and attention blocks.
PROMPTS = [random_tokens(size, seed=size) for size in (1, 2, 15, 16, 17, 33, 64, 127, 250, 530)]
OUTPUT_TOKENS = 24
MODES = {
    "greedy": {"temperature": 0},
    "seeded": {"seed": 7},
    "filtered and penalised": {
        "seed": 8,
        "temperature": 1.3,
        "top_k": 40,
        "top_p": 0.9,
        "min_p": 0.02,
        "repetition_penalty": 1.3,
        "frequency_penalty": 0.5,
    },
    "echoed": {"seed": 9, "echo": True},
}
ENDLESS = 30_000  # More tokens than a test stays for.


class Baseline(NamedTuple):
    """One worker with one thread, and no prefix cache, which is given one prompt at a time."""

    folder: Path
    server: Server
    outputs: dict
    state_tokens: int  # What a sequence's state takes of the KV cache.


def run_alone(server):
    return {
        mode: [generate(server, [prompt], OUTPUT_TOKENS, **fields)[0] for prompt in PROMPTS]
        for mode, fields in MODES.items()
    }


def run_together(server):
    """Each mode has its own salt, so that the first run computes every prompt in every mode."""
    return {
        mode: generate(server, PROMPTS, OUTPUT_TOKENS, cache_salt=mode, **fields)
        for mode, fields in MODES.items()
    }


def state_tokens(folder):
    """What --kv-cache-tokens adds to the tokens that it is given."""
    with Server(folder, "--kv-cache-tokens", 256) as server:
        pages = wait_until(lambda: server.total("kv_pages"), "its load is known")
        extra = pages * server.status()["kv_page_tokens"] - 256
    assert extra > 0
    return extra


@pytest.fixture(scope="module", params=parameters(FAMILIES, ["qwen3_moe"]))
def baseline(request, tmp_path_factory):
    case = CASES[request.param].with_settings(max_position_embeddings=ENDLESS + 100)
    folder = tmp_path_factory.mktemp(request.param)
    case.publish(case.build(), folder)
    state = state_tokens(folder) if request.param in STATEFUL else 0
    flags = ("--threads", 1, "--max-num-batched-tokens", 1024, "--no-enable-prefix-caching")
    with Server(folder, "-dp", 1, *flags) as server:
        yield Baseline(folder, server, run_alone(server), state)


def test_modes_give_different_text(baseline):
    texts = {tuple(output.tokens) for outputs in baseline.outputs.values() for output in outputs}
    assert len(texts) == len(MODES) * len(PROMPTS)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("workers", [1, 2, 3])
def test_workers_and_threads(baseline, workers, threads):
    with Server(baseline.folder, "-dp", workers, "--threads", threads) as server:
        assert [worker["threads"] for worker in server.status()["workers"]] == [threads] * workers
        assert run_together(server) == baseline.outputs


def test_more_workers_than_experts(tmp_path):
    folder = save_checkpoint(build_model("mixtral", num_local_experts=3), tmp_path)
    with Server(folder) as one, Server(folder, "-dp", 4) as four:
        assert run_together(four) == run_together(one)


def test_over_tcp(baseline):
    with Server(baseline.folder, "-dp", 3, env={"UCX_TLS": "tcp"}) as server:
        assert all("tcp" in worker["transport"] for worker in server.status()["workers"])
        assert run_together(server) == baseline.outputs


@pytest.mark.parametrize(("workers", "chunk"), [(1, 1), (1, 7), (2, 16), (3, 100), (2, 4096)])
def test_prefill_chunk_size(baseline, workers, chunk):
    with Server(baseline.folder, "-dp", workers, "--max-num-batched-tokens", chunk) as server:
        assert run_together(server) == baseline.outputs
        assert server.metric("shoal_steps_total") >= len(PROMPTS[-1]) / chunk


@pytest.mark.parametrize("workers", [1, 3])
def test_among_32_other_requests(baseline, workers):
    with Server(baseline.folder, "-dp", workers) as server, ExitStack() as others:
        for i in range(32):
            others.enter_context(open_stream(server, random_tokens(1 + 3 * i, seed=i), ENDLESS))
        wait_until(lambda: server.total("running") == 32, "the others run")
        assert run_together(server) == baseline.outputs
        assert server.total("running") >= 32


@pytest.mark.parametrize("workers", [1, 2])
def test_under_preemption(baseline, workers):
    # At least two of the prompts fit at first, with their states, and then outgrow the cache.
    prompts = [random_tokens(10 + i, seed=i) for i in range(6)]
    room = 256 + baseline.state_tokens
    flags = ("-dp", workers, "--kv-cache-tokens", room, "--max-model-len", 256)
    with Server(baseline.folder, *flags) as server:
        for fields in MODES.values():
            preemptions = server.metric("vllm:num_preemptions_total")
            expected = generate(baseline.server, prompts, 150, **fields)
            assert generate(server, prompts, 150, **fields) == expected
            assert server.metric("vllm:num_preemptions_total") > preemptions


@pytest.mark.parametrize("tight", [False, True], ids=["roomy", "tight"])
def test_with_a_warm_prefix_cache(baseline, tight):
    flags = ("--kv-cache-tokens", 640 + 2 * baseline.state_tokens) if tight else ("-dp", 2)
    with Server(baseline.folder, *flags) as server:
        for fields in MODES.values():
            # Each turn begins with the one before and its output.
            prompt = PROMPTS[-3]
            for _ in range(3):
                (expected,) = generate(baseline.server, [prompt], 70, **fields)
                assert generate(server, [prompt] * 2, 70, **fields) == [expected] * 2
                prompt = prompt + expected.tokens + [1, 2, 3]
        assert server.metric("vllm:prefix_cache_hits_total") > 2000
        for _ in range(2):
            assert run_together(server) == baseline.outputs


@pytest.mark.parametrize("mode", MODES)
def test_scoring_reproduces_generated_logprobs(baseline, mode):
    for prompt, output in zip(PROMPTS, baseline.outputs[mode], strict=True):
        scored = score(baseline.server, prompt + output.tokens)
        assert scored[-OUTPUT_TOKENS:] == output.logprobs[-OUTPUT_TOKENS:]


def test_streaming_gives_the_same_tokens(baseline):
    with open_stream(baseline.server, PROMPTS[0], OUTPUT_TOKENS, **MODES["seeded"]) as stream:
        tokens = [token for chunk in stream for token in chunk.choices[0].token_ids]
    assert tokens == baseline.outputs["seeded"][0].tokens
