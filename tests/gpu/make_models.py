"""Writes the checkpoints that `check` serves, each with what transformers makes of some tokens."""

import json
import math
import sys
from pathlib import Path

import torch

from harness.cases import CASES, Case
from harness.checkpoints import random_tokens
from harness.families import DEEPSEEK_YARN, FAMILIES
from harness.weight_formats import Fp8Blocks, Mxfp4

NOISE_PERIOD = 65521  # A prime, so that no two rows or experts are alike.

QWEN3_30B_A3B = {
    "vocab_size": 151936,
    "hidden_size": 2048,
    "num_hidden_layers": 48,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
    "max_position_embeddings": 40960,
}
GPT_OSS_20B = {
    "vocab_size": 201088,
    "hidden_size": 2880,
    "intermediate_size": 2880,
    "num_hidden_layers": 24,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "num_local_experts": 32,
    "num_experts_per_tok": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 12,
    "sliding_window": 128,
    "swiglu_limit": 7.0,
    "max_position_embeddings": 131072,
    "rope_scaling": FAMILIES["gpt_oss"]["rope_scaling"]
    | {"factor": 32.0, "original_max_position_embeddings": 4096},
}
DEEPSEEK_V2_LITE = {
    "vocab_size": 102400,
    "hidden_size": 2048,
    "intermediate_size": 10944,
    "moe_intermediate_size": 1408,
    "num_hidden_layers": 27,
    "num_attention_heads": 16,
    "num_key_value_heads": 16,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "n_routed_experts": 64,
    "num_experts_per_tok": 6,
    "max_position_embeddings": 163840,
    "rope_scaling": DEEPSEEK_YARN | {"factor": 40, "original_max_position_embeddings": 4096},
}
# These have no weights, and are for `--load-format dummy`.
FULL_SIZE = {
    "qwen3-30b-a3b": Case("qwen3_moe", QWEN3_30B_A3B),
    "qwen3-30b-a3b-fp8": Case("qwen3_moe", QWEN3_30B_A3B, Fp8Blocks()),
    "gpt-oss-20b": Case("gpt_oss", GPT_OSS_20B, Mxfp4()),
    "deepseek-v2-lite": Case("deepseek_v2", DEEPSEEK_V2_LITE),
}
# The fewest layers that have each kind, for the families in which two do not.
FEWEST_LAYERS = {"deepseek_v4": {"num_hidden_layers": 3, "compress_ratios": [0, 4, 128, 0]}}


def repeating_noise(shape, generator):
    """Noise that takes little room in the compressed package."""
    period = torch.randn(NOISE_PERIOD, generator=torch.Generator().manual_seed(0))
    start = torch.randint(NOISE_PERIOD, (), generator=generator)
    return period[(start + torch.arange(math.prod(shape))) % NOISE_PERIOD].view(shape)


def make_models(folder, cases=CASES):
    tokens = random_tokens(400)
    for name in cases:
        case, checkpoint = CASES[name], folder / name
        small = case.with_settings(**FEWEST_LAYERS.get(case.family, {"num_hidden_layers": 2}))
        reference = small.reference(small.build(draw=repeating_noise), checkpoint, tokens)
        facts = {"tokens": tokens, "logprobs": reference.exact.tolist()} | reference.limits
        (checkpoint / "reference.json").write_text(json.dumps(facts))

    for name, case in FULL_SIZE.items():
        case.publish_without_weights(folder / name)


if __name__ == "__main__":
    make_models(Path(sys.argv[1]))
