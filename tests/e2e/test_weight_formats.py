"""What the tests' writers mean by their tensors is what transformers reads from them."""

import pytest
import torch
from torch.nn.functional import pad
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from harness.cases import CASES
from harness.families import FAMILIES
from harness.parity import load_model
from harness.weight_formats import Fp8Blocks, Fp8WithFp4Experts, Mxfp4


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def test_fp8_blocks():
    matrix = noise(160, 288)
    tensors, values = Fp8Blocks().write("m", matrix)
    # It reads only whole blocks.
    codes = pad(tensors["m.weight"].float(), (0, 96, 0, 96))
    read = Fp8Dequantize(None).convert(
        {"weight": codes, "weight_scale_inv": tensors["m.weight_scale_inv"]}
    )
    assert torch.equal(read["weight"][:160, :288], values)
    assert torch.allclose(values, matrix, rtol=2**-4, atol=1e-4)


@pytest.mark.parametrize(("module", "error"), [("m.shared_experts", 0.03), ("m.experts.0", 0.15)])
def test_fp8_with_fp4_experts(module, error):
    matrix = noise(256, 384)
    tensors, values = Fp8WithFp4Experts().write(module, matrix)
    read = Fp8Dequantize(None).convert(
        {"weight": tensors[f"{module}.weight"], "weight_scale_inv": tensors[f"{module}.scale"]}
    )
    assert torch.equal(read["weight"].float(), values)
    assert (values - matrix).norm() < error * matrix.norm()


def test_mxfp4():
    matrices = noise(3, 10, 96)
    tensors, values = Mxfp4().write("m", matrices)
    read = convert_moe_packed_tensors(tensors["m_blocks"], tensors["m_scales"])
    assert torch.equal(read.mT.float(), values)
    assert (values - matrices).norm() < 0.15 * matrices.norm()


@pytest.mark.parametrize("name", [*FAMILIES, "qwen3_5_moe"])
def test_a_published_checkpoint_is_the_same_model(name, tmp_path):
    model = CASES[name].build()
    CASES[name].publish(model, tmp_path)
    tokens = torch.arange(150)[None]
    assert torch.equal(load_model(tmp_path)(tokens).logits, model(tokens).logits)
