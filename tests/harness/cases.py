"""Each family in each of its weight formats, with the tensors and config that are published."""

import json
from dataclasses import dataclass, field, replace

import pytest
import torch

from harness.checkpoints import build_model, edit_tensors, save_checkpoint, small_tokenizer
from harness.families import DEEPSEEK_YARN, FAMILIES, settings_of
from harness.layouts import DeepseekV4, KimiK25, Layout, Qwen3Next, Qwen35, unstack_experts
from harness.parity import Reference
from harness.weight_formats import (
    ALL_BUT_ROUTED_EXPERTS,
    ROUTERS,
    Fp8Blocks,
    Fp8Channels,
    Fp8WithFp4Experts,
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
    layout: Layout = Layout()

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
        if self.family in ("gpt_oss", "qwen3_5_moe_text"):
            config["layer_types"] = model.config.layer_types
        weights = {
            name: p.data.to(torch.float32, copy=True) for name, p in model.named_parameters()
        }
        with edit_tensors(folder) as file:
            tensors = dict(self.layout.unquantized(model, file))
            for name in tensors:
                if name.endswith("mlp.gate.weight"):
                    tensors[name] = tensors[name].bfloat16()
            for name, module, matrix in self._covered(weights):
                stored, values = self.weight_format.write(module, matrix)
                del tensors[name]
                tensors |= stored
                matrix.copy_(values)
            file.clear()
            for name, tensor in self.layout.tensors(tensors, config).items():
                file[name] = tensor.clone(memory_format=torch.contiguous_format)
        self._write_config(config, folder)
        model.load_state_dict(weights, strict=False)
        return weights

    def publish_without_weights(self, folder):
        """For `shoal plan` and `--load-format dummy`."""
        small_tokenizer().save_pretrained(folder)
        self._write_config(self.config(), folder)
        return folder

    def reference(self, model, folder, tokens):
        """Publishes `model`, and returns what transformers makes of `tokens` with those weights."""
        return Reference(model, tokens, self.publish(model, folder))

    def config(self, **more):
        config = {"model_type": self.model_type or self.family, "torch_dtype": "bfloat16"} | more
        if self.weight_format:
            config["quantization_config"] = self.weight_format.config
        return config | settings_of(self.family, **self.overrides)

    def _write_config(self, config, folder):
        (folder / "config.json").write_text(json.dumps(self.layout.config(config), indent=2))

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
                for module, matrix in unstack_experts(name, weight):
                    yield f"{module}.weight", module, matrix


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
QWEN35_FP8 = Fp8Blocks(
    torch.bfloat16,
    modules_to_not_convert=[
        "lm_head",
        "model.embed_tokens",
        *QWEN_ROUTERS,
        *(f"model.layers.{layer}.mlp.shared_expert_gate" for layer in range(3)),
        *(
            f"model.layers.{layer}.linear_attn.{module}"
            for layer in (0, 2)
            for module in ("conv1d", "in_proj_a", "in_proj_b")
        ),
        "model.visual.blocks.0.attn.qkv",
        "mtp.fc",
    ],
)
LAYOUTS = {"qwen3_next": Qwen3Next(), "deepseek_v4": DeepseekV4()}

CASES = {family: Case(family, layout=LAYOUTS.get(family, Layout())) for family in FAMILIES} | {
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
    "kimi_k25-int4": Case("deepseek_v3", KIMI, KIMI_INT4, "kimi_k2", KimiK25()),
    "qwen3_moe-w4a16": Case(
        "qwen3_moe",
        {"hidden_size": 256, "moe_intermediate_size": 128, "num_experts": 5, "head_dim": 64},
        # This order of activations leaves no trace in the tensors.
        PackedInt4(128, ["lm_head", *QWEN_ROUTERS], actorder="weight"),
    ),
    # With heads of the published sizes.
    "qwen3_5_moe": Case(
        "qwen3_5_moe_text",
        {
            "num_attention_heads": 3,
            "num_key_value_heads": 1,
            "head_dim": 256,
            "rope_parameters": FAMILIES["qwen3_5_moe_text"]["rope_parameters"]
            | {"mrope_section": [11, 11, 10]},
            "linear_num_key_heads": 1,
            "linear_num_value_heads": 3,
            "linear_key_head_dim": 128,
            "linear_value_head_dim": 128,
        },
        layout=Qwen35(stacked=True),
    ),
    # In these two, each side of a matrix is one block or whole blocks, as transformers needs.
    "qwen3_5_moe-fp8": Case(
        "qwen3_5_moe_text",
        {
            "hidden_size": 256,
            "linear_key_head_dim": 128,
            "linear_value_head_dim": 64,
            "moe_intermediate_size": 96,
            "shared_expert_intermediate_size": 96,
            "num_experts": 5,
        },
        QWEN35_FP8,
        layout=Qwen35(stacked=False),
    ),
    "deepseek_v4-fp4": Case(
        "deepseek_v4",
        {
            "expert_dtype": "fp4",
            "hidden_size": 256,
            "head_dim": 128,
            "qk_rope_head_dim": 64,
            "q_lora_rank": 96,
            "o_lora_rank": 128,
            "index_head_dim": 64,
        },
        Fp8WithFp4Experts(),
        layout=DeepseekV4(),
    ),
}
# Another case of the same family stands for each that is left out.
# Each family's code and each format once.
QUICK_CASES = [
    "granitemoe",
    "mixtral",
    "olmoe",
    "qwen3_moe",
    "qwen2_moe-window",
    "deepseek_v2-grouped",
    "deepseek_v3-fp8",
    "glm4_moe-fp8-channels",
    "gpt_oss-mxfp4",
    "kimi_k25-int4",
    "qwen3_next",
    "qwen3_5_moe-fp8",
    "deepseek_v4-fp4",
]


def parameters(names, quick):
    """`names` as parameters of a test, of which only `quick` run without --full."""
    return [pytest.param(name, marks=[] if name in quick else pytest.mark.slow) for name in names]
