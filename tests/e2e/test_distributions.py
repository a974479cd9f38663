"""Tokens are drawn as often as the reported logprobs and the sampling parameters imply."""

import pytest
import torch
from transformers import MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from harness.checkpoints import build_model, save_checkpoint
from harness.completions import complete, generate
from harness.families import VOCAB_SIZE
from harness.server import Server

PROMPT = [500, 600]
SIGNIFICANCE = 1e-4  # The draws are seeded, so a build that passes once always does.
# In the order in which vLLM applies them, each after the temperature.
FILTERS = {"min_p": MinPLogitsWarper, "top_k": TopKLogitsWarper, "top_p": TopPLogitsWarper}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    model = build_model("mixtral", num_hidden_layers=1)
    model.lm_head.weight.data *= 2  # So that a few tokens stand out.
    with Server(save_checkpoint(model, tmp_path_factory.mktemp("model")), "-dp", 2) as server:
        yield server


@pytest.fixture(scope="module")
def logprobs(server):
    """Of every token that could follow PROMPT."""
    prompts = [[*PROMPT, token] for token in range(VOCAB_SIZE)]
    choices = complete(server, prompts, max_tokens=0, echo=True, logprobs=0)
    return torch.tensor([choice["logprobs"]["token_logprobs"][-1] for choice in choices]).double()


def implied(logprobs, temperature=1.0, **filters):
    scores = logprobs[None] / temperature
    for name, warper in FILTERS.items():
        if name in filters:
            scores = warper(filters[name])(None, scores)
    return scores[0].softmax(-1)


def count_draws(server, **sampling):
    fields = {"n": 128, "max_tokens": 1, "ignore_eos": True, "return_token_ids": True} | sampling
    choices = [c for seed in range(32) for c in complete(server, PROMPT, seed=seed, **fields)]
    return torch.tensor([c["token_ids"][0] for c in choices]).bincount(minlength=VOCAB_SIZE)


def p_value(counts, probabilities):
    """Of Pearson's test, with tokens pooled by likelihood until each bin expects 20 draws."""
    if counts[probabilities == 0].any():
        return 0
    bins = [[0, 0]]
    for token in probabilities.argsort().tolist():
        if bins[-1][1] >= 20:
            bins.append([0, 0])
        bins[-1][0] += counts[token]
        bins[-1][1] += probabilities[token] * counts.sum()
    statistic = sum((seen - expected) ** 2 / expected for seen, expected in bins)
    return torch.special.gammaincc(torch.tensor((len(bins) - 1) / 2), statistic / 2).item()


def test_logprobs_sum_to_one(logprobs):
    assert logprobs.exp().sum().item() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(
    ("sampling", "near_miss"),
    [
        ({}, {"temperature": 1.1}),
        ({"temperature": 0.5}, {"temperature": 0.55}),
        ({"temperature": 1.7}, {"temperature": 1.4}),
        ({"top_k": 12}, {"top_k": 13}),
        ({"top_p": 0.6}, {"top_p": 0.62}),
        ({"min_p": 0.1}, {"min_p": 0.08}),
        ({"temperature": 1.5, "min_p": 0.1, "top_k": 30, "top_p": 0.8}, {"top_k": 35}),
    ],
    ids=str,
)
def test_first_token(server, logprobs, sampling, near_miss):
    counts = count_draws(server, **sampling)
    assert p_value(counts, implied(logprobs, **sampling)) > SIGNIFICANCE
    assert p_value(counts, implied(logprobs, **sampling | near_miss)) < SIGNIFICANCE


@pytest.mark.parametrize("sampling", [{"temperature": 0}, {"top_k": 1}, {"top_p": 1e-6}], ids=str)
def test_limits_are_greedy(server, logprobs, sampling):
    (output,) = generate(server, [PROMPT], 1, **sampling)
    assert (output.tokens, output.logprobs) == ([logprobs.argmax()], [logprobs.max()])


def test_each_position_draws_afresh(server):
    (output,) = generate(server, [PROMPT], 1500, seed=0, top_k=5, logprobs=5)
    tops = [sorted(top.values(), reverse=True) for top in output.alternatives]
    ranks = [top.index(logprob) for top, logprob in zip(tops, output.logprobs, strict=True)]
    by_rank = torch.tensor(tops).softmax(-1).mean(0)
    assert p_value(torch.tensor(ranks).bincount(minlength=5), by_rank) > SIGNIFICANCE


def test_unseeded_requests_differ(server):
    assert generate(server, [PROMPT], 32) != generate(server, [PROMPT], 32)
