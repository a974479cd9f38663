"""Small tokenizers, trained on the spot, in the styles that published checkpoints use."""

import json
from dataclasses import dataclass, field

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD = r"[^\r\n\p{L}\p{N}]?"
UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3 = rf"{CONTRACTIONS}|{LEAD}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}"
O200K = (
    rf"{LEAD}{UPPER}*{LOWER}+{CONTRACTIONS}?|{LEAD}{UPPER}+{LOWER}*{CONTRACTIONS}?"
    rf"|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{SPACES}"
)
DEEPSEEK_V3 = (
    r"\p{N}{1,3}",
    "[一-龥\u3040-ゟ゠-ヿ]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"""
    r"|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|" + SPACES,
)
DEEPSEEK_V2 = (r"[\r\n]", r"\s?[A-Za-zµÀ-Ö]+", r"\s?[!-/:-~！-／]+", r"\s+$", r"\p{Han}+")

SPECIAL = ["<unk>", "<s>", "</s>", "<|endoftext|>"]
ADDED = [
    AddedToken("<|turn|>", special=True),
    AddedToken("<|turn|>end", special=True),
    AddedToken("<left>", lstrip=True, special=True),
    AddedToken("<right>", rstrip=True, special=True),
    AddedToken("<normal>", normalized=True, special=True),
    AddedToken("<think>", normalized=False),
    AddedToken("<｜User｜>", normalized=True),
    AddedToken("｜DSML｜", normalized=True),
    AddedToken("<dsml:", normalized=True),
    AddedToken("<｜/table>｜", normalized=True),
    AddedToken("word", single_word=True, normalized=False),
    AddedToken("cafe\u0301 au", normalized=True),
    AddedToken("    ", normalized=True),
]
BYTES = pre.ByteLevel(add_prefix_space=False, use_regex=False)
BOS = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
BOTH = processors.TemplateProcessing(single="<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)])


@dataclass
class Style:
    pre_tokenizer: object = None
    normalizer: object = None
    decoder: object = field(default_factory=decoders.ByteLevel)
    post_processor: object = None
    model: dict = field(default_factory=dict)  # Overrides in tokenizer.json's "model".
    model_type: str = "mixtral"  # For this one, transformers takes tokenizer.json as it is.
    config: dict = field(default_factory=dict)  # tokenizer_config.json
    files: dict = field(default_factory=dict)


def _byte_level(*patterns, behavior="isolated", invert=False):
    return pre.Sequence([*(pre.Split(Regex(p), behavior, invert) for p in patterns), BYTES])


def _sentencepiece(**settings):
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    return Style(
        decoder=decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)]),
        post_processor=BOS,
        model={"byte_fallback": True, "fuse_unk": True, "unk_token": "<unk>"},
        **settings,
    )


def _llama_class(**config):
    return _sentencepiece(
        normalizer=OLD_METASPACE,
        model_type="llama",
        config={"tokenizer_class": "LlamaTokenizer", **config},
    )


OLD_METASPACE = norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")])
LISTED = {
    "1": {"content": "<s>", "special": True, "normalized": False, "rstrip": True},
    "2": {"content": "</s>", "special": False, "normalized": False, "lstrip": True},
    "3": {"content": "<|turn|>", "special": False, "normalized": False},
    "9000": {"content": "<listed>", "special": False, "normalized": False},
}
STYLES = {
    "llama3": Style(
        _byte_level(LLAMA3),
        post_processor=processors.Sequence([processors.ByteLevel(), BOS]),
        model={"ignore_merges": True},
        config={"add_bos_token": False, "eos_token": "</s>"},
    ),
    "o200k": Style(_byte_level(O200K), norm.NFKC(), post_processor=BOTH),
    "deepseek_v3": Style(
        _byte_level(*DEEPSEEK_V3),
        norm.Sequence([]),
        model_type="deepseek_v3",
        config={"tokenizer_class": "LlamaTokenizerFast", "add_bos_token": True},
    ),
    "deepseek_v2": Style(
        pre.Sequence([_byte_level(*DEEPSEEK_V2), pre.Digits()]),
        model_type="deepseek_v2",
        config={"tokenizer_class": "LlamaTokenizerFast", "add_bos_token": True, "bos_token": "<s>"},
    ),
    "inverted": Style(_byte_level(LLAMA3, behavior="removed", invert=True), norm.NFD()),
    # A space before every word shows each cut, even where no merge would have crossed it.
    "visible_cuts": Style(
        pre.Sequence([pre.Split(Regex(O200K), "isolated"), pre.Digits(), pre.ByteLevel()])
    ),
    "behaviors": Style(
        pre.Sequence(
            [
                pre.Split(".", "merged_with_previous"),
                pre.Split(Regex(r"\d"), "merged_with_next"),
                pre.Split(Regex("[aeiou]"), "contiguous", invert=True),
                pre.Split("\t", "removed"),
                pre.ByteLevel(add_prefix_space=True),
            ]
        ),
        config={"added_tokens_decoder": LISTED, "eos_token": "</s>", "image_token": "<image>"},
    ),
    # The classes replace the stages that these files have.
    "qwen3_moe": Style(
        _byte_level(LLAMA3),
        model={"ignore_merges": True},
        model_type="qwen3_moe",
        config={
            "tokenizer_class": "Qwen2Tokenizer",
            "added_tokens_decoder": LISTED,
            "additional_special_tokens": ["<s>", "<listed>", "<new>"],
        },
    ),
    "qwen2_moe": Style(_byte_level(LLAMA3), model_type="qwen2_moe"),
    "qwen3_next": Style(_byte_level(LLAMA3), model_type="qwen3_next"),
    # These declare Qwen2's class, which transformers overrules.
    **{
        model_type: Style(
            _byte_level(O200K),
            model_type=model_type,
            config={"tokenizer_class": "Qwen2Tokenizer", "added_tokens_decoder": LISTED},
        )
        for model_type in ("qwen3_5_moe", "qwen3_5_moe_text")
    },
    "qwen3_5_class": Style(
        _byte_level(O200K),
        model_type="qwen3_next",
        config={"tokenizer_class": "Qwen3_5Tokenizer", "eos_token": "</s>"},
    ),
    "glm4_moe": Style(
        _byte_level(LLAMA3),
        model={"ignore_merges": True},
        model_type="glm4_moe",
        config={"tokenizer_class": "PreTrainedTokenizer", "added_tokens_decoder": LISTED},
    ),
    "gpt_oss": Style(
        _byte_level(O200K),
        post_processor=processors.ByteLevel(),
        model={"ignore_merges": True},
        model_type="gpt_oss",
        config={"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>"},
    ),
    "olmoe": Style(_byte_level(O200K), post_processor=BOS, model_type="olmoe"),
    "gpt2_class": Style(
        _byte_level(O200K),
        model_type="olmoe",
        config={"tokenizer_class": "GPT2TokenizerFast", "add_prefix_space": True},
        files={
            "added_tokens.json": {"<listed>": 9000},
            "special_tokens_map.json": {
                "eos_token": {"content": "<new>", "lstrip": True, "normalized": False},
                "additional_special_tokens": ["<image>"],
            },
        },
    ),
    "mixtral": _sentencepiece(
        pre_tokenizer=pre.Metaspace(prepend_scheme="first", split=False),
        config={"tokenizer_class": "LlamaTokenizer", "legacy": True, "eos_token": "</s>"},
    ),
    "mixtral_old": _sentencepiece(normalizer=OLD_METASPACE),
    "llama_class": _llama_class(),
    "llama_class_legacy": _llama_class(legacy=True),
    "llama_class_no_prefix": _llama_class(add_prefix_space=False),
    "metaspace": Style(
        pre.Metaspace(), norm.NFKD(), decoders.Metaspace(), model={"unk_token": "<unk>"}
    ),
    "fused_unknown": Style(
        pre.Sequence([pre.Digits(True), pre.Metaspace(prepend_scheme="first")]),
        decoder=decoders.Metaspace(prepend_scheme="never"),
        model={"unk_token": "<unk>", "fuse_unk": True},
    ),
}


def build(style, corpus, folder):
    tokenizer = Tokenizer(models.BPE())
    for stage in ("normalizer", "pre_tokenizer", "post_processor", "decoder"):
        if getattr(style, stage) is not None:
            setattr(tokenizer, stage, getattr(style, stage))
    if isinstance(style.decoder, decoders.ByteLevel):
        alphabet = {"initial_alphabet": pre.ByteLevel.alphabet()}
    else:
        alphabet = {"limit_alphabet": 150}
    byte_tokens = [f"<0x{byte:02X}>" for byte in range(256) if "byte_fallback" in style.model]
    trainer = trainers.BpeTrainer(
        vocab_size=1500, special_tokens=SPECIAL + byte_tokens, show_progress=False, **alphabet
    )
    tokenizer.train_from_iterator(corpus, trainer)
    tokenizer.add_tokens(ADDED)

    document = json.loads(tokenizer.to_str())
    document["added_tokens"] = [
        token for token in document["added_tokens"] if token["content"] not in byte_tokens
    ]
    document["model"] |= style.model
    # With some merges gone, a word can be a token that merging does not reach.
    del document["model"]["merges"][50::10]
    files = {
        "tokenizer.json": document,
        "tokenizer_config.json": style.config,
        "config.json": {"model_type": style.model_type},
    }
    for name, contents in (files | style.files).items():
        (folder / name).write_text(json.dumps(contents))
    return folder
