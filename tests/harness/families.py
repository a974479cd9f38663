"""The settings of a small model of each architecture, spelled as in published configs."""

import copy

VOCAB_SIZE = 941  # A prime, and a little more than the tokenizer's, as in real checkpoints.
ABSENT = object()  # For a shared setting that a family's configs do not have.

# No count is a power of two, so that every tile and every split over workers has a remainder.
SHARED_CONFIG = {
    "vocab_size": VOCAB_SIZE,
    "hidden_size": 192,
    "intermediate_size": 112,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "num_key_value_heads": 3,
    "max_position_embeddings": 4096,
    "bos_token_id": 0,
    "eos_token_id": 0,
    "pad_token_id": None,
}
DEEPSEEK_YARN = {
    "type": "yarn",
    "factor": 16,
    "original_max_position_embeddings": 256,
    "beta_fast": 32,
    "beta_slow": 1,
    "mscale": 0.707,
    "mscale_all_dim": 0.707,
}
DEEPSEEK = {
    "num_key_value_heads": 6,
    "kv_lora_rank": 96,
    "qk_nope_head_dim": 48,
    "qk_rope_head_dim": 32,
    "v_head_dim": 64,
    "first_k_dense_replace": 1,
    "moe_layer_freq": 1,
    "moe_intermediate_size": 80,
    "num_experts_per_tok": 3,
    "rope_theta": 10000,
}
QWEN_HYBRID = {
    "full_attention_interval": 2,
    "linear_conv_kernel_dim": 4,
    "linear_num_key_heads": 3,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 48,
    "head_dim": 64,
    "num_key_value_heads": 2,
    "num_experts": 7,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 80,
    "shared_expert_intermediate_size": 112,
    "mlp_only_layers": [],
    "rms_norm_eps": 1e-6,
}
FAMILIES = {
    "granitemoe": {
        "num_local_experts": 7,
        "num_experts_per_tok": 3,
        "tie_word_embeddings": True,
        "embedding_multiplier": 1.5,
        "attention_multiplier": 0.25,
        "residual_multiplier": 0.7,
        "logits_scaling": 0.6,
    },
    "qwen3_moe": {
        "num_experts": 11,
        "num_experts_per_tok": 3,
        "moe_intermediate_size": 80,
        "head_dim": 48,
        "num_key_value_heads": 2,
        "norm_topk_prob": True,
    },
    "mixtral": {"num_local_experts": 5, "num_experts_per_tok": 2},
    "olmoe": {"num_experts": 13, "num_experts_per_tok": 5, "clip_qkv": 1.5},
    "deepseek_v2": DEEPSEEK
    | {
        "q_lora_rank": None,
        "n_routed_experts": 11,
        "n_shared_experts": 2,
        "scoring_func": "softmax",
        "topk_method": "greedy",
        "n_group": 1,
        "topk_group": 1,
        "norm_topk_prob": False,
        "routed_scaling_factor": 1.0,
        "rope_scaling": DEEPSEEK_YARN,
    },
    "deepseek_v3": DEEPSEEK
    | {
        "q_lora_rank": 160,
        "n_routed_experts": 15,
        "n_shared_experts": 1,
        "scoring_func": "sigmoid",
        "topk_method": "noaux_tc",
        "n_group": 5,
        "topk_group": 2,
        "norm_topk_prob": True,
        "routed_scaling_factor": 1.5,
        "num_nextn_predict_layers": 1,
        # Unequal, so that both the rotation and the softmax are scaled.
        "rope_scaling": DEEPSEEK_YARN | {"mscale": 1.0, "mscale_all_dim": 0.6},
    },
    "gpt_oss": {
        "num_local_experts": 7,
        "num_experts_per_tok": 3,
        "intermediate_size": 96,
        "head_dim": 64,
        "num_key_value_heads": 2,
        "attention_bias": True,
        "sliding_window": 70,
        "swiglu_limit": 1.25,  # About a standard deviation of what it clamps.
        "rope_theta": 150000,
        "rope_scaling": {
            "rope_type": "yarn",
            "factor": 16.0,
            "original_max_position_embeddings": 256,
            "beta_fast": 32.0,
            "beta_slow": 1.0,
            "truncate": False,
        },
    },
    "qwen2_moe": {
        "num_experts": 11,
        "num_experts_per_tok": 3,
        "moe_intermediate_size": 80,
        "shared_expert_intermediate_size": 144,
        "norm_topk_prob": False,
        "rope_theta": 1000000.0,
        # Published configs name a window that they do not use.
        "sliding_window": 70,
        "use_sliding_window": False,
    },
    "glm4_moe": {
        "n_routed_experts": 11,
        "n_shared_experts": 1,
        "num_experts_per_tok": 3,
        "moe_intermediate_size": 80,
        "first_k_dense_replace": 1,
        "n_group": 1,
        "topk_group": 1,
        "norm_topk_prob": True,
        "routed_scaling_factor": 1.5,
        "head_dim": 64,
        "num_key_value_heads": 2,
        "attention_bias": True,
        "use_qk_norm": True,
        "partial_rotary_factor": 0.5,
        "rope_theta": 1000000,
        "rope_scaling": None,
        "num_nextn_predict_layers": 1,
    },
    "qwen3_next": QWEN_HYBRID
    | {
        "decoder_sparse_step": 1,
        "norm_topk_prob": True,
        "partial_rotary_factor": 0.25,
        "rope_theta": 10000000,
        "rope_scaling": None,
        "use_sliding_window": False,
    },
    "qwen3_5_moe_text": QWEN_HYBRID
    | {
        "intermediate_size": ABSENT,
        "attn_output_gate": True,
        "mamba_ssm_dtype": "float32",
        "mtp_num_hidden_layers": 1,
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 10000000,
            "partial_rotary_factor": 0.25,
            "mrope_interleaved": True,
            "mrope_section": [3, 3, 2],
        },
    },
    "deepseek_v4": {
        "intermediate_size": ABSENT,
        "num_hidden_layers": 4,
        "compress_ratios": [0, 4, 128, 4, 0],  # The last is that of the prediction head.
        "num_nextn_predict_layers": 1,
        "num_hash_layers": 1,
        "num_key_value_heads": 1,
        "head_dim": 96,
        "qk_rope_head_dim": 32,
        "q_lora_rank": 80,
        "o_groups": 3,
        "o_lora_rank": 48,
        "sliding_window": 40,
        "index_topk": 24,
        # A score is zero if every head's is, and ties may be broken either way.
        "index_n_heads": 20,
        "index_head_dim": 48,
        "hc_mult": 4,
        "hc_sinkhorn_iters": 20,
        "hc_eps": 1e-6,
        "n_routed_experts": 7,
        "n_shared_experts": 1,
        "num_experts_per_tok": 3,
        "moe_intermediate_size": 96,
        "scoring_func": "sqrtsoftplus",
        "topk_method": "noaux_tc",
        "norm_topk_prob": True,
        "routed_scaling_factor": 1.5,
        "swiglu_limit": 1.25,
        "rms_norm_eps": 1e-6,
        "rope_theta": 10000,
        "compress_rope_theta": 160000,
        "rope_scaling": {key: value for key, value in DEEPSEEK_YARN.items() if "mscale" not in key},
    },
}
# Some of their layers keep a state that each token overwrites.
STATEFUL = ("qwen3_next", "qwen3_5_moe_text", "deepseek_v4")

DEEPSEEK_V4_PRO_COUNTS = {
    "num_hidden_layers": 61,
    "compress_ratios": [128, *[128, 4] * 30, 0],
    "num_hash_layers": 3,
    "n_routed_experts": 384,
    "num_experts_per_tok": 6,
}

YARN = {
    "rope_type": "yarn",
    "rope_theta": 50000.0,
    "factor": 16.0,
    "original_max_position_embeddings": 256,
}


def settings_of(family, **overrides):
    settings = SHARED_CONFIG | FAMILIES[family] | overrides
    present = {key: value for key, value in settings.items() if value is not ABSENT}
    return copy.deepcopy(present)  # transformers edits them.
