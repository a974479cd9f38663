"""Shoal's logprobs agree with those of transformers, and a misplaced expert shows."""

import pytest

from harness.cases import CASES, QUICK_CASES, parameters
from harness.checkpoints import build_model, random_tokens, save_checkpoint
from harness.completions import score
from harness.families import STATEFUL, YARN
from harness.parity import Reference, swap_busy_experts
from harness.server import Server

TOKENS = random_tokens(400)
VARIANTS = {
    "dense first layer": ("qwen3_moe", {"mlp_only_layers": [0]}),
    "every other layer dense": ("qwen3_moe", {"decoder_sparse_step": 2, "num_hidden_layers": 4}),
    "qwen3_moe not renormalised": ("qwen3_moe", {"norm_topk_prob": False}),
    "olmoe renormalised, not clipped": ("olmoe", {"norm_topk_prob": True, "clip_qkv": None}),
    "granitemoe with biases": ("granitemoe", {"attention_bias": True}),
    "qwen3_moe with biases": ("qwen3_moe", {"attention_bias": True}),
    "olmoe with biases": ("olmoe", {"attention_bias": True}),
    "granitemoe untied": ("granitemoe", {"tie_word_embeddings": False}),
    "mixtral tied": ("mixtral", {"tie_word_embeddings": True}),
    "a key head for each query head": ("olmoe", {"num_key_value_heads": 6}),
    "one key head": ("mixtral", {"num_key_value_heads": 1}),
    "mixtral with a window": ("mixtral", {"sliding_window": 90}),
    "qwen3_moe with a window": ("qwen3_moe", {"use_sliding_window": True, "sliding_window": 90}),
    "large epsilon": ("qwen3_moe", {"rms_norm_eps": 0.1}),
    "linear rope": ("mixtral", {"rope_parameters": {"rope_type": "linear", "factor": 3.0}}),
    "yarn": ("qwen3_moe", {"rope_parameters": YARN}),
    "yarn with its options": (
        "qwen3_moe",
        {
            "rope_parameters": YARN
            | {"attention_factor": 1.1, "beta_fast": 8.0, "beta_slow": 2.0, "truncate": False}
        },
    ),
}


def score_on_two_workers(folder, tokens):
    with Server(folder, "-dp", 2) as server:
        return score(server, tokens)


def assert_parity(model, folder, tokens):
    logprobs = score_on_two_workers(save_checkpoint(model, folder), tokens)
    assert Reference(model, tokens).excess(logprobs) <= 1


@pytest.mark.parametrize("name", parameters(CASES, QUICK_CASES))
def test_architecture_and_format(name, tmp_path):
    case = CASES[name]
    reference = case.reference(case.build(), tmp_path, TOKENS)
    assert reference.excess(score_on_two_workers(tmp_path, TOKENS)) <= 1


@pytest.mark.parametrize("name", parameters(CASES, QUICK_CASES[:4]))
def test_swapped_experts_fail(name, tmp_path):
    case = CASES[name]
    swapped = case.build()
    swap_busy_experts(swapped, TOKENS, layer=1)
    own = case.reference(swapped, tmp_path / "swapped", TOKENS)
    logprobs = score_on_two_workers(tmp_path / "swapped", TOKENS)

    assert case.reference(case.build(), tmp_path / "intact", TOKENS).excess(logprobs) > 1
    assert own.excess(logprobs) <= 1


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant(variant, tmp_path):
    family, overrides = VARIANTS[variant]
    assert_parity(build_model(family, **overrides), tmp_path, TOKENS)


@pytest.mark.parametrize("name", parameters(["qwen3_moe", *STATEFUL], ["qwen3_moe"]))
def test_long_sequence(name, tmp_path):
    tokens = random_tokens(2300)
    reference = CASES[name].reference(CASES[name].build(), tmp_path, tokens)
    assert reference.excess(score_on_two_workers(tmp_path, tokens)) <= 1
