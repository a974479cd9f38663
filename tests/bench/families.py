"""How near its roofline one layer of each family decodes, at its published widths and format."""

import argparse
import json
import statistics
from typing import Any

from roofline import Meter, meter

Config = dict[str, Any]


def compressed(layout: str, weights: Config, *ignored: str) -> Config:
    group = {"targets": ["Linear"], "weights": weights}
    settings = {"format": layout, "config_groups": {"group_0": group}, "ignore": list(ignored)}
    return {"quantization_config": {"quant_method": "compressed-tensors"} | settings}


ONE_LAYER = {"num_hidden_layers": 1, "first_k_dense_replace": 0, "vocab_size": 1024}
FP8_BLOCKS = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
FP8_CHANNELS = compressed(
    "float-quantized", {"type": "float", "num_bits": 8, "strategy": "channel"}
)
INT4_EXPERTS = compressed(
    "pack-quantized",
    {"type": "int", "num_bits": 4, "strategy": "group", "group_size": 32},
    "re:.*self_attn.*",
    "re:.*shared_experts.*",
)
DEEPSEEK_V3 = {
    "model_type": "deepseek_v3",
    "hidden_size": 7168,
    "num_attention_heads": 128,
    "q_lora_rank": 1536,
    "n_routed_experts": 256,
    "n_shared_experts": 1,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 2048,
    "n_group": 8,
    "topk_group": 4,
}
KIMI_K2 = DEEPSEEK_V3 | {
    "model_type": "kimi_k2",
    "num_attention_heads": 64,
    "n_routed_experts": 384,
    "n_group": 1,
    "topk_group": 1,
}
FAMILIES: dict[str, Config] = {
    "deepseek-v2-lite-bf16": {
        "model_type": "deepseek_v2",
        "hidden_size": 2048,
        "num_attention_heads": 16,
        "n_routed_experts": 64,
        "n_shared_experts": 2,
        "num_experts_per_tok": 6,
        "moe_intermediate_size": 1408,
    },
    "deepseek-v3-fp8": DEEPSEEK_V3 | FP8_BLOCKS,
    "kimi-k2-fp8": KIMI_K2 | FP8_BLOCKS,
    "kimi-k2-int4": KIMI_K2 | INT4_EXPERTS,
    "gpt-oss-20b-mxfp4": {
        "model_type": "gpt_oss",
        "hidden_size": 2880,
        "num_attention_heads": 64,
        "num_key_value_heads": 8,
        "head_dim": 64,
        "num_local_experts": 32,
        "num_experts_per_tok": 4,
        "intermediate_size": 2880,
        "rope_scaling": {
            "rope_type": "yarn",
            "factor": 32.0,
            "original_max_position_embeddings": 4096,
        },
        "quantization_config": {"quant_method": "mxfp4"},
    },
    "qwen2-57b-bf16": {
        "model_type": "qwen2_moe",
        "hidden_size": 3584,
        "num_attention_heads": 28,
        "num_key_value_heads": 4,
        "num_experts": 64,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 2560,
        "shared_expert_intermediate_size": 20480,
    },
    "glm-4.5-fp8": FP8_CHANNELS
    | {
        "model_type": "glm4_moe",
        "hidden_size": 5120,
        "num_attention_heads": 96,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "attention_bias": True,
        "use_qk_norm": True,
        "n_routed_experts": 160,
        "n_shared_experts": 1,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 1536,
    },
    "qwen3-next-bf16": {"model_type": "qwen3_next", "hidden_size": 2048, "num_attention_heads": 16},
    "qwen3.5-397b-fp8": FP8_BLOCKS
    | {
        "model_type": "qwen3_5_moe_text",
        "hidden_size": 4096,
        "num_attention_heads": 32,
        "linear_num_value_heads": 64,
        "num_experts": 512,
        "num_experts_per_tok": 10,
        "moe_intermediate_size": 1024,
        "shared_expert_intermediate_size": 1024,
    },
    "deepseek-v4-pro-fp4": FP8_BLOCKS
    | {
        "model_type": "deepseek_v4",
        "expert_dtype": "fp4",
        "hidden_size": 7168,
        "num_attention_heads": 128,
        "q_lora_rank": 1536,
        "o_groups": 16,
        "o_lora_rank": 1024,
        "index_topk": 1024,
        "compress_ratios": [4],
        "num_hash_layers": 0,
        "n_routed_experts": 384,
        "moe_intermediate_size": 3072,
    },
}


def print_row(family: str, flags: argparse.Namespace, read_ceilings: Meter) -> None:
    settings = {
        "config": FAMILIES[family] | ONE_LAYER,
        "memory": int(flags.gib * 2**30),
        "streams": flags.streams,
        "context": flags.context,
    }
    # Bandwidth drifts from second to second, so a few steps and the ceilings take turns.
    with meter("decode_layer", json.dumps(settings)) as decode:
        decode(1)
        turns = [(read_ceilings(1)[0], decode(10)) for _ in range(flags.turns)]
    rows = [
        (
            step["experts"],
            step["bytes"] / 1e6,
            step["seconds"] * 1000,
            ceilings["bytes"] / 1e9,
            max(step["bytes"] / ceilings["bytes"], step["multiply_adds"] / ceilings["bf16"])
            / step["seconds"],
        )
        for ceilings, steps in turns
        for step in steps
    ]
    medians = map(statistics.median, zip(*rows, strict=True))
    line = "| `{}` | {:.0f} | {:.0f} | {:.2f} | {:.1f} | {:.0%} |".format(family, *medians)
    print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--gib", type=float, default=12, help="memory for the layer's weights")
    parser.add_argument("--streams", type=int, default=1, help="tokens in a step")
    parser.add_argument("--context", type=int, default=128, help="tokens in each stream")
    parser.add_argument("--turns", type=int, default=20, help="runs of ten steps")
    flags = parser.parse_args()
    print("| Layer | Experts | Step, MB | Step, ms | Ceiling, GB/s | Of roofline |")
    print("|---|---:|---:|---:|---:|---:|")
    with meter("ceilings") as read_ceilings:
        for family in flags.families:
            print_row(family, flags, read_ceilings)


if __name__ == "__main__":
    main()
