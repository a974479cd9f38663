"""Each family in each of its weight formats, with the tensors and config that are published."""

import json
from dataclasses import dataclass, field, replace

import torch

from harness.checkpoints import build_model, edit_tensors, save_checkpoint
from harness.families import DEEPSEEK_YARN, FAMILIES, settings_of
from harness.parity import Reference
from harness.weight_formats import (
    ALL_BUT_ROUTED_EXPERTS,
    ROUTERS,
    Fp8Blocks,
    Fp8Channels,
    Mxfp4,
    PackedInt4,
    block_maxima,
    spread,
)


@dataclass(frozen=True)
class Case:
    family: str  # The architecture in transformers.
    overrides: dict = field(default_factory=dict)
    weight_format: object = None
    model_type: str = None  # If config.json calls it something else.
    vision_model_type: str = None  # That of a model round it, which adds a vision tower.

    def with_settings(self, **overrides):
        return replace(self, overrides=self.overrides | overrides)

    def build(self, **options):
        """The model before it is quantised. Its blocks differ in size, so a wrong scale shows."""
        model = build_model(self.family, **options, **self.overrides)
        generator = torch.Generator().manual_seed(1)
        for _, _, matrix in self._covered(model.state_dict()):
            block = self.weight_format.block
            gains = 0.4 + torch.rand(block_maxima(matrix, block).shape, generator=generator)
            matrix *= spread(gains, matrix, block)
        return model

    def publish(self, model, folder):
        """Writes `model`. Returns its dequantised weights, and sets it to their nearest."""
        save_checkpoint(model, folder)
        config = self.config(architectures=[type(model).__name__])
        if self.family == "gpt_oss":
            config["layer_types"] = model.config.layer_types
        weights = {
            name: p.data.to(torch.float32, copy=True) for name, p in model.named_parameters()
        }
        with edit_tensors(folder) as tensors:
            for name in tensors:
                if name.endswith("mlp.gate.weight"):
                    tensors[name] = tensors[name].bfloat16()
            for name, module, matrix in self._covered(weights):
                stored, values = self.weight_format.write(module, matrix)
                del tensors[name]
                tensors |= {key: tensor.contiguous() for key, tensor in stored.items()}
                matrix.copy_(values)
            if config.get("num_nextn_predict_layers"):
                _add_prediction_layer(tensors, config)
            if self.vision_model_type:
                _add_vision_tower(tensors)
                config = {"model_type": self.vision_model_type, "text_config": config}
        (folder / "config.json").write_text(json.dumps(config, indent=2))
        model.load_state_dict(weights, strict=False)
        return weights

    def reference(self, model, folder, tokens):
        """Publishes `model`, and returns what transformers makes of `tokens` with those weights."""
        return Reference(model, tokens, self.publish(model, folder))

    def config(self, **more):
        config = {"model_type": self.model_type or self.family, "torch_dtype": "bfloat16"} | more
        if self.weight_format:
            config["quantization_config"] = self.weight_format.config
        return config | settings_of(self.family, **self.overrides)

    def _covered(self, weights):
        return [
            (name, module, matrix)
            for name, module, matrix in self._projections(weights)
            if self.weight_format and self.weight_format.covers(module)
        ]

    def _projections(self, weights):
        """Yields each one's published tensor and module, and a view [..., outputs, inputs]."""
        for name, weight in weights.items():
            parent, last = name.rsplit(".", 1)
            if last == "weight" and "_proj" in parent:
                yield name, parent, weight
            elif last.endswith("_proj") and self.family == "gpt_oss":
                yield name, name, weight.mT
            elif last.endswith("_proj"):
                parts = last.split("_")[:-1]  # gate and up, or down.
                for expert, fused in enumerate(weight):
                    for part, matrix in zip(parts, fused.chunk(len(parts)), strict=True):
                        module = f"{parent}.{expert}.{part}_proj"
                        yield f"{module}.weight", module, matrix


def _add_prediction_layer(tensors, config):
    """The head for multi-token prediction is stored as one more layer."""
    hidden, layers = config["hidden_size"], config["num_hidden_layers"]
    last = f"model.layers.{layers - 1}."
    head = {name.removeprefix(last): t for name, t in tensors.items() if name.startswith(last)}
    head |= {
        "embed_tokens.weight": tensors["model.embed_tokens.weight"],
        "eh_proj.weight": torch.ones(hidden, 2 * hidden, dtype=torch.bfloat16),
        "shared_head.head.weight": tensors["lm_head.weight"],
    }
    for norm in ("enorm", "hnorm", "shared_head.norm"):
        head[f"{norm}.weight"] = tensors["model.norm.weight"]
    tensors |= {f"model.layers.{layers}.{name}": tensor.clone() for name, tensor in head.items()}


def _add_vision_tower(tensors):
    for name in list(tensors):
        tensors[f"language_model.{name}"] = tensors.pop(name)
    for name in ("vision_tower.encoder.blocks.0.norm0.weight", "mm_projector.pre_norm.weight"):
        tensors[name] = torch.ones(48, dtype=torch.bfloat16)


KIMI = {
    "n_routed_experts": 7,
    "moe_intermediate_size": 96,
    "n_group": 1,
    "topk_group": 1,
    "num_nextn_predict_layers": 0,
    "rope_theta": 50000.0,
    "rope_scaling": DEEPSEEK_YARN
    | {"beta_fast": 1.0, "beta_slow": 1.0, "mscale": 1.0, "mscale_all_dim": 1.0},
}
KIMI_INT4 = PackedInt4(32, ["lm_head", *ALL_BUT_ROUTED_EXPERTS])
QWEN_ROUTERS = [f"model.layers.{layer}.mlp.gate" for layer in range(3)]

CASES = {family: Case(family) for family in FAMILIES} | {
    "deepseek_v2-grouped": Case(
        "deepseek_v2",
        {
            "q_lora_rank": 160,
            "n_routed_experts": 15,
            "topk_method": "group_limited_greedy",
            "n_group": 5,
            "topk_group": 2,
            "routed_scaling_factor": 2.5,
        },
    ),
    "kimi_k2": Case("deepseek_v3", KIMI, model_type="kimi_k2"),
    "qwen2_moe-window": Case("qwen2_moe", {"use_sliding_window": True, "max_window_layers": 2}),
    "glm4_moe-no-qk-norm": Case("glm4_moe", {"use_qk_norm": False}),
    # In these two, most matrices end part of the way through a block.
    "deepseek_v3-fp8": Case(
        "deepseek_v3",
        {"moe_intermediate_size": 160, "n_routed_experts": 9, "n_group": 3},
        Fp8Blocks(),
    ),
    "qwen3_moe-fp8": Case(
        "qwen3_moe",
        {"moe_intermediate_size": 160, "num_experts": 5, "head_dim": 64},
        Fp8Blocks(torch.bfloat16, modules_to_not_convert=["lm_head", *QWEN_ROUTERS]),
    ),
    "glm4_moe-fp8-channels": Case(
        "glm4_moe",
        {"moe_intermediate_size": 96, "intermediate_size": 160, "n_routed_experts": 7},
        Fp8Channels(["lm_head", ROUTERS]),
    ),
    "gpt_oss-mxfp4": Case("gpt_oss", {}, Mxfp4()),
    "kimi_k2-int4": Case("deepseek_v3", KIMI, KIMI_INT4, "kimi_k2"),
    "kimi_k25-int4": Case("deepseek_v3", KIMI, KIMI_INT4, "kimi_k2", "kimi_k25"),
    "qwen3_moe-w4a16": Case(
        "qwen3_moe",
        {"hidden_size": 256, "moe_intermediate_size": 128, "num_experts": 5, "head_dim": 64},
        # This order of activations leaves no trace in the tensors.
        PackedInt4(128, ["lm_head", *QWEN_ROUTERS], actorder="weight"),
    ),
}
