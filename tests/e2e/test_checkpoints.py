"""Every way of storing a model gives the same bits, and a damaged one is refused in one line."""

import json
import os
import shutil
import struct
from contextlib import contextmanager

import pytest
import torch
import transformers
from safetensors.torch import load_file

from harness.cases import CASES
from harness.checkpoints import (
    WEIGHTS,
    build_model,
    edit_json,
    edit_tensors,
    random_tokens,
    save_checkpoint,
)
from harness.completions import score
from harness.families import FAMILIES, YARN
from harness.server import Server, refusal
from harness.weight_formats import compressed_tensors_config

TOKENS = random_tokens(100)
INDEX = "model.safetensors.index.json"
NORM = "model.layers.1.input_layernorm.weight"
EXPERT = "model.layers.2.mlp.experts.10.down_proj.weight"  # The last that a loader reaches.


def scored(folder):
    with Server(folder, "-dp", 2) as server:
        return score(server, TOKENS)


@contextmanager
def edit_header(folder):
    contents = (folder / WEIGHTS).read_bytes()
    end = 8 + struct.unpack_from("<Q", contents)[0]
    header = json.loads(contents[8:end])
    yield header
    text = json.dumps(header).encode()
    (folder / WEIGHTS).write_bytes(struct.pack("<Q", len(text)) + text + contents[end:])


def standard_model():
    """Its weights are exact in both 16-bit types."""
    model = build_model("qwen3_moe", rope_parameters=YARN)
    for weight in model.parameters():
        weight.data.copy_(weight.half())
    return model


@pytest.fixture(scope="module")
def standard(tmp_path_factory):
    return save_checkpoint(standard_model(), tmp_path_factory.mktemp("standard"))


@pytest.fixture(scope="module")
def expected(standard):
    return scored(standard)


@pytest.fixture
def folder(standard, tmp_path):
    """A copy of the standard checkpoint, to edit."""
    return shutil.copytree(standard, tmp_path / "model")


@pytest.fixture
def sharded(tmp_path):
    folder = save_checkpoint(standard_model(), tmp_path / "sharded", max_shard_size="700KB")
    assert len(list(folder.glob("*.safetensors"))) > 3
    return folder


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_other_types(dtype, expected, tmp_path):
    assert scored(save_checkpoint(standard_model().to(dtype), tmp_path)) == expected


def test_sharded(sharded, expected):
    assert scored(sharded) == expected


# No checkpoint of DeepSeek V4 is published with the names that transformers has in memory.
@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "deepseek_v4"])
def test_fused_experts_and_defaults_left_out(family, tmp_path):
    model = build_model(family)
    published = tmp_path / "published"
    CASES[family].publish(model, published)
    fused = save_checkpoint(model, tmp_path / "fused", save_original_format=False)
    same_names = load_file(fused / WEIGHTS).keys() == load_file(published / WEIGHTS).keys()
    assert same_names == (family == "gpt_oss")  # Its experts are published fused.
    defaults = transformers.AutoConfig.for_model(family).to_dict()
    with edit_json(fused / "config.json") as config:
        for key, value in defaults.items():
            if key != "model_type" and config.get(key) == value:
                config.pop(key, None)
    assert scored(fused) == scored(published)


@pytest.mark.parametrize("type_key", ["type", "rope_type"])
def test_older_spellings(type_key, folder, expected):
    with edit_json(folder / "config.json") as config:
        rope = config["rope_scaling"] = config.pop("rope_parameters")
        rope[type_key] = rope.pop("rope_type")
        config["rope_theta"] = rope.pop("rope_theta")
        config["torch_dtype"] = config.pop("dtype")
        config["num_experts"] = config.pop("num_local_experts")
    assert scored(folder) == expected


def test_json_saved_on_windows(sharded, expected):
    for path in sharded.glob("*.json"):
        path.write_text(path.read_text() + "\n\n", encoding="utf-8-sig", newline="\r\n")
    assert scored(sharded) == expected


def test_unaligned_tensors(folder, expected):
    with edit_header(folder) as header:
        header["__metadata__"]["padding"] = ""
        header["__metadata__"]["padding"] = "x" * (1 - len(json.dumps(header)) % 2)
    assert scored(folder) == expected


def test_tied_head_stored_as_well(tmp_path):
    folder = save_checkpoint(build_model("granitemoe"), tmp_path)
    expected = scored(folder)
    with edit_tensors(folder) as tensors:
        tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].clone()
    assert scored(folder) == expected


def test_a_window_changes_only_the_tokens_past_it(folder, expected):
    with edit_json(folder / "config.json") as config:
        config |= {"use_sliding_window": True, "sliding_window": 64}
    with Server(folder) as server:
        scores = score(server, TOKENS)
    assert scores[:64] == expected[:64] and scores[64:] != expected[64:]


@pytest.mark.parametrize("size", [0, 5, 100, -1])
def test_truncated_weights(size, folder):
    (folder / WEIGHTS).write_bytes((folder / WEIGHTS).read_bytes()[:size])
    assert WEIGHTS in refusal(folder, "-dp", 2)


@pytest.mark.parametrize(
    "offsets", [[384, 0], [0, 2], [-384, 0], [2**40, 2**40 + 384], [2**64 - 2, 382], [0]], ids=str
)
def test_bad_offsets(offsets, folder):
    with edit_header(folder) as header:
        header[NORM]["data_offsets"] = offsets
    assert NORM in refusal(folder, "-dp", 2)


@pytest.mark.parametrize("absolute", [False, True])
def test_shard_outside_the_folder(absolute, sharded):
    # The shard is really there, so only its name can be the reason.
    with edit_json(sharded / INDEX) as index:
        shard = index["weight_map"][NORM]
        moved = (sharded / shard).rename(sharded.parent / shard)
        name = str(moved) if absolute else f"../{shard}"
        index["weight_map"] = {k: name if v == shard else v for k, v in index["weight_map"].items()}
    assert name in refusal(sharded, "-dp", 2)


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "chat_template.jinja", WEIGHTS])
def test_a_pipe_in_place_of_a_file_is_not_waited_for(name, folder):
    (folder / name).unlink()
    os.mkfifo(folder / name)
    assert name in refusal(folder)


def test_a_template_cannot_read_files(folder):
    (folder / "chat_template.jinja").write_text("{% include 'config.json' %}")
    assert "'include' is not supported" in refusal(folder)


def test_a_template_cannot_run_for_ever(folder, expected):
    loops = "{% for i in range(9999) %}" * 4 + "{% endfor %}" * 4
    (folder / "chat_template.jinja").write_text(loops)
    with Server(folder) as server:
        chat = server.post("/v1/chat/completions", {"messages": [{"role": "user", "content": ""}]})
        assert chat.status_code == 400 and "limit" in chat.json()["error"]["message"]
        assert score(server, TOKENS) == expected


def test_missing_shard(sharded):
    shard = max(sharded.glob("*.safetensors"))
    shard.unlink()
    assert shard.name in refusal(sharded, "-dp", 2)


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        pytest.param(NORM, None, id="missing norm"),
        pytest.param(EXPERT, None, id="missing expert"),
        pytest.param("lm_head.weight", None, id="missing head"),
        pytest.param(EXPERT.replace("10", "11"), torch.ones(192, 80), id="extra expert"),
        pytest.param("model.layers.0.self_attn.q_proj.bias", torch.ones(288), id="extra bias"),
        pytest.param(NORM, torch.ones(191), id="short norm"),
        pytest.param(EXPERT, torch.ones(80, 192), id="transposed expert"),
        pytest.param(EXPERT, torch.ones(192, 80, dtype=torch.int16), id="integers"),
    ],
)
def test_wrong_tensor(name, tensor, folder):
    with edit_tensors(folder) as tensors:
        if tensor is None:
            del tensors[name]
        else:
            tensors[name] = tensor
    assert name in refusal(folder, "-dp", 2)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"model_type": "herring", "architectures": ["HerringForCausalLM"]}, "herring"),
        ({"rope_parameters": {"rope_type": "spiral", "rope_theta": 1e4}}, "spiral"),
        ({"rope_parameters": None, "rope_scaling": {"type": "spiral"}}, "spiral"),
        ({"hidden_act": "gelu"}, "gelu"),
        ({"hidden_size": "wide"}, "hidden_size"),
        ({"num_key_value_heads": 0}, "num_key_value_heads"),
        ({"num_experts_per_tok": 12}, "num_experts_per_tok"),
    ],
)
def test_unusable_config(changes, named, folder):
    with edit_json(folder / "config.json") as config:
        config |= changes
    assert named in refusal(folder, "-dp", 2)


def packed(layout="pack-quantized", **changes):
    weights = {"type": "int", "num_bits": 4, "strategy": "group", "group_size": 16}
    return compressed_tensors_config(layout, weights | changes, ["lm_head"])


OTHER_FORMATS = {
    "awq": {"quant_method": "awq", "bits": 4, "group_size": 128, "version": "gemm"},
    "gptq": {"quant_method": "gptq", "bits": 4, "group_size": 128, "desc_act": False},
    "bitsandbytes": {"quant_method": "bitsandbytes", "load_in_4bit": True},
    "modelopt": {"quant_method": "modelopt", "quant_algo": "NVFP4"},
    "symmetric": packed(group_size=32, symmetric=False),
    "actorder": packed(group_size=32, actorder="group"),
    "int-quantized": packed("int-quantized", num_bits=8, strategy="channel", group_size=None),
    "nvfp4-pack-quantized": packed("nvfp4-pack-quantized", type="float", strategy="tensor_group"),
}


@pytest.mark.parametrize("named", OTHER_FORMATS)
def test_other_weight_formats_are_refused_by_name(named, folder):
    with edit_json(folder / "config.json") as config:
        config["quantization_config"] = OTHER_FORMATS[named]
    assert named in refusal(folder).replace(str(folder), "")


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json"])
def test_truncated_json(name, folder):
    (folder / name).write_bytes((folder / name).read_bytes()[:200])
    assert name in refusal(folder, "-dp", 2)


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", WEIGHTS])
def test_missing_file(name, folder):
    (folder / name).unlink()
    assert name in refusal(folder, "-dp", 2)
