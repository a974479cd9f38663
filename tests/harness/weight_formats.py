"""Writers of the quantised formats in which checkpoints are published.

Each format has:
  config            its `quantization_config`
  block             the rows and columns that share a scale, where None is all of them
  covers(module)    whether it quantises that linear layer
  write(module, w)  the tensors that stand for w [..., outputs, inputs], and the values they mean
"""

import re

import torch
from torch.nn.functional import pad

FP8_MAX = torch.finfo(torch.float8_e4m3fn).max
FP4_MAGNITUDES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
E8M0 = torch.float8_e8m0fnu
E8M0_BIAS = 127

ROUTERS = r"re:.*mlp\.gate$"
ALL_BUT_ROUTED_EXPERTS = [
    "re:.*self_attn.*",
    "re:.*shared_experts.*",
    r"re:.*mlp\.(gate|up|gate_up|down)_proj.*",
]


def block_maxima(matrix, block):
    """The largest magnitude in each block. Those at the edges may be cut short."""
    rows, columns = _block_shape(matrix, block)
    padded = pad(matrix.abs(), (0, -matrix.shape[-1] % columns, 0, -matrix.shape[-2] % rows))
    return padded.unflatten(-1, (-1, columns)).amax(-1).unflatten(-2, (-1, rows)).amax(-2)


def spread(by_block, matrix, block):
    """For each element of `matrix`, the value of its block."""
    rows, columns = _block_shape(matrix, block)
    whole = by_block.float().repeat_interleave(rows, -2).repeat_interleave(columns, -1)
    return whole[..., : matrix.shape[-2], : matrix.shape[-1]]


def compressed_tensors_config(layout, weights, ignore, activations=None):
    defaults = {
        "actorder": None,
        "block_structure": None,
        "dynamic": False,
        "group_size": None,
        "observer": "minmax",
        "observer_kwargs": {},
        "symmetric": True,
    }
    group = {
        "targets": ["Linear"],
        "weights": defaults | weights,
        "input_activations": activations and defaults | activations,
        "output_activations": None,
    }
    return {
        "quant_method": "compressed-tensors",
        "format": layout,
        "config_groups": {"group_0": group},
        "ignore": ignore,
        "kv_cache_scheme": None,
        "quantization_status": "compressed",
    }


class Fp8Blocks:
    """DeepSeek's. Some configs list the modules that are left alone, and some take them as read."""

    block = (128, 128)

    def __init__(self, scale_type=torch.float32, **config):
        self._scale_type = scale_type
        self.config = {
            "quant_method": "fp8",
            "fmt": "e4m3",
            "activation_scheme": "dynamic",
            "weight_block_size": list(self.block),
        } | config

    def covers(self, module):
        return module not in self.config.get("modules_to_not_convert", [])

    def write(self, module, matrix):
        codes, scales, values = _round_to_fp8(matrix, self.block, self._scale_type)
        return {f"{module}.weight": codes, f"{module}.weight_scale_inv": scales}, values


class Fp8Channels:
    """The `float-quantized` format of compressed-tensors."""

    block = (1, None)

    def __init__(self, ignore):
        fp8 = {"type": "float", "num_bits": 8}
        self.config = compressed_tensors_config(
            "float-quantized",
            fp8 | {"strategy": "channel"},
            ignore,
            activations=fp8 | {"strategy": "token", "dynamic": True, "observer": None},
        )

    def covers(self, module):
        return not _is_ignored(module, self.config)

    def write(self, module, matrix):
        codes, scales, values = _round_to_fp8(matrix, self.block, torch.float32)
        return {f"{module}.weight": codes, f"{module}.weight_scale": scales}, values


class PackedInt4:
    """The `pack-quantized` format of compressed-tensors, with no zero points."""

    def __init__(self, group, ignore, **options):
        self.block = (1, group)
        weights = {"type": "int", "num_bits": 4, "strategy": "group", "group_size": group}
        self.config = compressed_tensors_config("pack-quantized", weights | options, ignore)

    def covers(self, module):
        return not _is_ignored(module, self.config)

    def write(self, module, matrix):
        scales = (block_maxima(matrix, self.block) / 7.5).bfloat16()
        steps = spread(scales, matrix, self.block)
        levels = (matrix / steps).round().clamp(-8, 7)
        tensors = {
            f"{module}.weight_packed": _pack_nibbles(levels + 8).view(torch.int32),
            f"{module}.weight_scale": scales,
            f"{module}.weight_shape": torch.tensor(matrix.shape),
        }
        return tensors, levels * steps


class Mxfp4:
    """That of gpt-oss, whose tensors each hold one matrix of all of a layer's experts."""

    block = (1, 32)
    config = {
        "quant_method": "mxfp4",
        "modules_to_not_convert": [
            "model.layers.*.self_attn",
            "model.layers.*.mlp.router",
            "model.embed_tokens",
            "lm_head",
        ],
    }

    def covers(self, module):
        return ".experts." in module

    def write(self, module, matrix):
        codes, exponents, values = _round_to_fp4(matrix)
        tensors = {f"{module}_blocks": codes.unflatten(-1, (-1, 16)), f"{module}_scales": exponents}
        return tensors, values


class Fp8WithFp4Experts:
    """DeepSeek V4's, in which every scale is a power of two."""

    block = Fp8Blocks.block  # The experts' are those of Mxfp4.
    config = Fp8Blocks(scale_fmt="ue8m0").config

    def covers(self, module):
        return ".compressor." not in module or module.endswith("indexer.q_b_proj")

    def write(self, module, matrix):
        if ".experts." in module:
            codes, exponents, values = _round_to_fp4(matrix)
            codes, scales = codes.view(torch.int8), exponents.view(E8M0)
        else:
            codes, scales, values = _round_to_fp8(matrix, self.block, E8M0)
        return {f"{module}.weight": codes, f"{module}.scale": scales}, values


def _block_shape(matrix, block):
    return (size or whole for size, whole in zip(block, matrix.shape[-2:], strict=True))


def _round_to_fp8(matrix, block, scale_type):
    least = block_maxima(matrix, block) / FP8_MAX
    scales = (least.log2().ceil().exp2() if scale_type == E8M0 else least).to(scale_type)
    steps = spread(scales, matrix, block)
    codes = (matrix / steps).clamp(-FP8_MAX, FP8_MAX).to(torch.float8_e4m3fn)
    return codes, scales, codes.float() * steps


def _round_to_fp4(matrix):
    exponents = block_maxima(matrix, Mxfp4.block).log2().floor() - 2
    steps = spread(exponents.exp2(), matrix, Mxfp4.block)
    nearest = torch.bucketize(
        (matrix / steps).abs().contiguous(), (FP4_MAGNITUDES[1:] + FP4_MAGNITUDES[:-1]) / 2
    )
    codes = _pack_nibbles(nearest + 8 * matrix.signbit())
    values = (FP4_MAGNITUDES[nearest] * steps).copysign(matrix)
    return codes, (exponents + E8M0_BIAS).to(torch.uint8), values


def _pack_nibbles(nibbles):
    """The first of each pair goes in the low half of a byte."""
    return (nibbles[..., 0::2] + 16 * nibbles[..., 1::2]).to(torch.uint8).contiguous()


def _is_ignored(module, config):
    return any(
        re.match(entry[3:], module) if entry.startswith("re:") else entry == module
        for entry in config["ignore"]
    )
