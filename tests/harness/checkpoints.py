"""Small random checkpoints, written by transformers as it writes real ones."""

import json
import shutil
from contextlib import contextmanager
from itertools import product
from string import ascii_lowercase

import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from harness.families import VOCAB_SIZE, settings_of

WEIGHTS = "model.safetensors"
EMBEDDING_SCALE = 0.5
MATRIX_SCALE = 0.07
# The mean and deviation of other weights, by the first of these that their names end with.
SPREADS = {
    # Together they make a recurrent state fade over tens of tokens.
    "A_log": (-1.5, 0.7),
    "dt_bias": (-2, 0.5),
    "conv1d.weight": (0, 0.5),
    "position_bias": (0, 1),
    "bias": (0, 0.3),
    "sinks": (3, 1),  # Enough to count beside hundreds of keys.
    # Those of hyper-connections.
    "hc_base": (0, 2),
    "base": (0, 1),
    "scale": (0.5, 0.15),
    "": (0, MATRIX_SCALE),
}


def build_model(family, draw=torch.randn, **overrides):
    """A bfloat16 model whose logprobs depend visibly on every weight. `draw` gives the noise."""
    config = transformers.AutoConfig.for_model(family, **settings_of(family, **overrides))
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    generator = torch.Generator().manual_seed(0)
    for name, weight in model.named_parameters():
        noise = draw(weight.shape, generator=generator)
        if "embed_tokens" in name:
            values = EMBEDDING_SCALE * noise
        elif name == "model.norm.weight" and config.tie_word_embeddings:
            # With positive weights here, a tied head would only ever predict its input token.
            values = MATRIX_SCALE / EMBEDDING_SCALE * noise
        elif name.endswith("compressor.kv_norm.weight") and _is_heavily_compressed(config, name):
            values = 3 + 0.6 * noise  # So that its few entries count beside a window of keys.
        elif "norm" in name:
            values = weight.data + 0.2 * noise  # Round one, or round zero if the model adds one.
        else:
            mean, deviation = next(SPREADS[end] for end in SPREADS if name.endswith(end))
            values = mean + deviation * noise
        weight.data.copy_(values.bfloat16())  # Some routers are float32 in memory only.
    for name, buffer in model.named_buffers():
        if name.endswith("e_score_correction_bias"):
            # With an offset as in real checkpoints, which bfloat16 would be too coarse for.
            buffer.copy_(5 + 0.1 * draw(buffer.shape, generator=generator))
        elif name.endswith("tid2eid"):
            scores = draw((config.vocab_size, config.n_routed_experts), generator=generator)
            buffer.copy_(scores.topk(config.num_experts_per_tok).indices)
    return model.eval()


def skew_routing(model, experts):
    """Makes every layer favour `experts`, through one input that is large in every token."""
    model.get_input_embeddings().weight.data[:, 0] = 20 * EMBEDDING_SCALE
    for name, weight in model.named_parameters():
        if name.endswith("mlp.gate.weight"):
            weight.data[:, 0] = 0
            weight.data[list(experts), 0] = 5 * MATRIX_SCALE
    return model


def save_checkpoint(model, folder, tokenizer_from=None, **options):
    """Writes `model` with the tokenizer of the checkpoint `tokenizer_from`, or a small one."""
    model.save_pretrained(folder, **options)
    if tokenizer_from:
        for name in ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"):
            shutil.copyfile(tokenizer_from / name, folder / name)
    else:
        small_tokenizer().save_pretrained(folder)
    return folder


def random_tokens(count, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(VOCAB_SIZE, (count,), generator=generator).tolist()


@contextmanager
def edit_json(path):
    """Yields the contents of a JSON file, and writes them back."""
    contents = json.loads(path.read_text())
    yield contents
    path.write_text(json.dumps(contents, indent=2))


@contextmanager
def edit_tensors(folder):
    """Yields the tensors of a checkpoint in one file, and writes them back."""
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / WEIGHTS).items()}
    yield tensors
    save_file(tensors, folder / WEIGHTS, metadata={"format": "pt"})


def _is_heavily_compressed(config, name):
    return config.layer_types[int(name.split(".")[2])] == "heavily_compressed_attention"


def small_tokenizer():
    merges = list(product(ascii_lowercase, repeat=2))
    pieces = ["<|end|>", *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        eos_token="<|end|>",
        chat_template="{% for m in messages %}{{ m.role }}: {{ m.content }}<|end|>{% endfor %}",
    )
