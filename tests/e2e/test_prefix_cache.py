"""What the prefix cache saves, and for whom. That it changes no bit is in test_same_bits.py."""

from contextlib import ExitStack

import pytest

from harness.cases import CASES, QUICK_CASES, parameters
from harness.checkpoints import build_model, random_tokens, save_checkpoint
from harness.completions import generate, open_stream, score
from harness.families import STATEFUL
from harness.server import Server, wait_until

PAGE = 64
ENDLESS = 30_000


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    model = build_model("mixtral", max_position_embeddings=ENDLESS + 1000)
    return save_checkpoint(model, tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def server(model):
    with Server(model, "-dp", 3) as server:
        yield server


@pytest.fixture(scope="module", params=parameters([*STATEFUL, "deepseek_v4-fp4"], QUICK_CASES))
def stateful(request, tmp_path_factory):
    """A server that can resume only where it has kept a copy of a sequence's state."""
    case, folder = CASES[request.param], tmp_path_factory.mktemp("stateful")
    case.publish(case.build(), folder)
    with Server(folder, "-dp", 2) as server:
        yield server


def cached(server, prompt, **fields):
    body = {"prompt": prompt, "max_tokens": 1} | fields
    usage = server.post("/v1/completions", body).raise_for_status().json()["usage"]
    return usage["prompt_tokens_details"]["cached_tokens"]


def hits(server):
    return server.metric("vllm:prefix_cache_hits_total")


def assert_resumes_exactly(server, prompt):
    """Returns how much of `prompt` was cached. Scoring does not read the cache."""
    before = hits(server)
    (output,) = generate(server, [prompt], 8, seed=1)
    reused = hits(server) - before
    assert score(server, prompt + output.tokens)[-8:] == output.logprobs
    return reused


def assert_choices_share(server):
    prompt = random_tokens(2 * PAGE + 1, seed=4)
    before = hits(server)
    assert cached(server, prompt, n=4) == 0
    assert hits(server) - before == 3 * 2 * PAGE
    assert cached(server, prompt, n=4) == 2 * PAGE


def test_whole_pages_are_reused_up_to_the_first_difference(server):
    prompt = random_tokens(3 * PAGE + 5, seed=1)
    before = hits(server)
    assert cached(server, prompt) == 0
    assert cached(server, prompt) == 3 * PAGE
    assert cached(server, prompt[: 2 * PAGE - 1] + random_tokens(PAGE, seed=2)) == PAGE
    assert cached(server, prompt[PAGE:]) == 0
    assert cached(server, prompt, echo=True, logprobs=0) == 0
    assert hits(server) - before == 4 * PAGE


def test_only_the_same_salt_shares(server):
    prompt = random_tokens(PAGE + 1, seed=3)
    for expected in (0, PAGE):
        for salt in (None, "a", "b", "a\0"):
            assert cached(server, prompt, cache_salt=salt) == expected
    refused = server.post("/v1/completions", {"prompt": prompt, "cache_salt": "s" * 1025})
    assert (refused.status_code, refused.json()["error"]["param"]) == (400, "cache_salt")


def test_each_conversation_returns_to_the_worker_that_has_its_output(server):
    # Each prompt is under a page, so all that is found was written while decoding.
    prompts = [random_tokens(20, seed=10 + i) for i in range(6)]
    outputs = generate(server, prompts, 2 * PAGE)
    for prompt, output in zip(prompts, outputs, strict=True):
        assert cached(server, prompt + output.tokens + [1, 2]) == 2 * PAGE


def test_choices_compute_their_prompt_once_and_usage_counts_it_once(server):
    assert_choices_share(server)


def test_choices_share_a_state(stateful):
    assert_choices_share(stateful)


@pytest.mark.parametrize("length", [PAGE + 1, 3 * PAGE, 3 * PAGE + 5, 5 * PAGE - 1])
def test_a_repeat_resumes_from_the_state_at_its_last_page(stateful, length):
    prompt = random_tokens(length, seed=length)
    whole_pages = (length - 1) // PAGE * PAGE
    assert [cached(stateful, prompt) for _ in range(2)] == [0, whole_pages]
    assert assert_resumes_exactly(stateful, prompt) == whole_pages


def test_the_next_turn_resumes_from_a_state(stateful):
    prompt = random_tokens(3 * PAGE + 5, seed=20)
    (output,) = generate(stateful, [prompt], PAGE + 10)
    assert assert_resumes_exactly(stateful, prompt + output.tokens + [1, 2]) >= 3 * PAGE


def test_a_state_is_kept_where_two_prompts_part(stateful):
    shared = random_tokens(3 * PAGE + 5, seed=30)
    prompts = [shared + random_tokens(2 * PAGE, seed=31 + i) for i in range(4)]
    assert [cached(stateful, prompt) for prompt in prompts[:3]] == [0, 0, 3 * PAGE]
    assert assert_resumes_exactly(stateful, prompts[3]) == 3 * PAGE


def test_a_popular_prefix_spreads_to_other_workers(server):
    with ExitStack() as streams:
        for _ in range(12):
            streams.enter_context(open_stream(server, random_tokens(200, seed=5), ENDLESS))
        wait_until(lambda: server.total("running") == 12, "all run")
        assert [worker["running"] for worker in server.status()["workers"]] == [4, 4, 4]


def test_old_prefixes_give_way_and_nothing_is_preempted(model):
    first, second = (random_tokens(3 * PAGE + 1, seed=seed) for seed in (6, 7))
    with Server(model, "--kv-cache-tokens", 5 * PAGE) as server:
        assert [cached(server, prompt) for prompt in (first, second, first)] == [0, 0, PAGE]
        assert server.metric("vllm:num_preemptions_total") == 0
        wait_until(lambda: server.total("kv_pages_idle") == 4, "only the cache has pages")
        assert server.metric("vllm:kv_cache_usage_perc") == 0


def test_it_can_be_turned_off(model):
    with Server(model, "--no-enable-prefix-caching") as server:
        assert [cached(server, random_tokens(200, seed=8)) for _ in range(2)] == [0, 0]
        assert 'enable_prefix_caching="False"' in server.get("/metrics").text
