"""Kimi's tiktoken.model gives the ids and the text that the tiktoken package gives."""

import base64
import json
import random
import re
import subprocess

import pytest
import tiktoken

from harness.published import published
from harness.server import PATIENCE
from text.test_tokenizer import CORPUS, PROBE, SAMPLES, Pair, character_texts, random_texts
from text.tokenizer_styles import CONTRACTIONS, LEAD, LOWER, SPACES, UPPER

UPPER, LOWER = (letters.replace("]", r"&&[^\p{Han}]]") for letters in (UPPER, LOWER))
PATTERN = (
    rf"[\p{{Han}}]+|{LEAD}{UPPER}*{LOWER}+{CONTRACTIONS}?|{LEAD}{UPPER}+{LOWER}*{CONTRACTIONS}?"
    rf"|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}"
)
LISTED = {0: ("[BOS]", True), 1: ("[EOS]", True), 3: ("<|im_end|>", True), 255: ("<think>", False)}
BYTES = {bytes([byte]): byte for byte in range(256)}


def write(folder, ranks, listed=LISTED):
    lines = (f"{base64.b64encode(token).decode()} {rank}\n" for token, rank in ranks.items())
    (folder / "tiktoken.model").write_text("".join(lines))
    tokens = {len(ranks) + i: {"content": c, "special": s} for i, (c, s) in listed.items()}
    config = {"tokenizer_class": "TikTokenTokenizer", "added_tokens_decoder": tokens}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


class Reference:
    """tiktoken as the checkpoint's class sets it up, with the methods of transformers'."""

    def __init__(self, folder):
        lines = map(str.split, (folder / "tiktoken.model").read_text().splitlines())
        ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
        listed = json.loads((folder / "tokenizer_config.json").read_text())["added_tokens_decoder"]
        self.added = {
            listed.get(str(i), {}).get("content", f"<|reserved_token_{i}|>"): i
            for i in range(len(ranks), len(ranks) + 256)
        }
        self.special = {int(i) for i, token in listed.items() if token["special"]}
        self.eos_token_id = self.added["[EOS]"]
        self.encoding = tiktoken.Encoding(
            "kimi", pat_str=PATTERN, mergeable_ranks=ranks, special_tokens=self.added
        )

    def __len__(self):
        return self.encoding.n_vocab

    def encode(self, text, add_special_tokens=True):
        return self.encoding.encode(text, allowed_special="all")

    def decode(self, ids, skip_special_tokens):
        return self.encoding.decode(
            [i for i in ids if not (skip_special_tokens and i in self.special)]
        )


def random_ranks():
    """Merges cross every kind of character here, so that any wrong cut changes the ids."""
    tokens = [*BYTES]
    generator = random.Random(0)
    texts = [text.encode() for text in random_texts(400, ["aaaa"]) + CORPUS if text]
    for size in (2, 2, 2, 3, 3, 4, 5):
        for text in texts * 3:
            start = generator.randrange(len(text))
            tokens.append(text[start : start + size])
    tokens = [*dict.fromkeys(tokens)]
    # A token may then outrank its own parts, or have none.
    tokens[256:] = generator.sample(tokens[256:], len(tokens) - 256)
    return {token: rank for rank, token in enumerate(tokens)}


@pytest.fixture(scope="module", params=[None, *published("tiktoken.model")], ids=str)
def pair(request, tmp_path_factory):
    folder = request.param or write(tmp_path_factory.mktemp("tiktoken"), random_ranks())
    return Pair(folder, Reference(folder))


def test_prompts_encode_and_decode_alike(pair):
    markers = [*pair.reference.added][:5] + ["<think>", "Ab鱼cD", "々〆〇・", "a鱼's"]
    texts = SAMPLES + random_texts(1000, markers)
    pair.check_ids([(text, "", "") for text in texts], add_special_tokens=True)
    pair.check_text([pair.reference.encode(text) for text in texts])


def test_any_ids_decode_alike(pair):
    generator = random.Random(0)
    ids = [*range(600), *range(len(pair.reference) - 300, len(pair.reference))]
    pair.check_text([generator.choices(ids, k=generator.randint(1, 9)) for _ in range(400)])


def test_a_users_control_tokens_are_ordinary_text(pair):
    texts = [*pair.reference.added]
    expected = [pair.reference.encoding.encode_ordinary(text) for text in texts]
    assert pair.encode([("", text, "") for text in texts]) == expected


def test_long_runs_encode_alike(pair):
    pair.check_ids(
        [(unit * 20_000 + "x", "", "") for unit in ["a", "A", " ", "\n ", "7", "鱼", "あ"]]
    )


@pytest.mark.slow
def test_every_character_encodes_alike(pair):
    pair.check_ids([(text, "", "") for text in character_texts()])


@pytest.mark.parametrize(
    ("ranks", "listed", "message"),
    [
        (BYTES | {b"ab": "x"}, {}, "line 257 is not a token"),
        (BYTES | {b"a" * 2000: 256}, {}, "up to 1024 bytes"),
        (BYTES | {b"ab": 7}, {}, "two tokens have the id 7"),
        (BYTES | {b"ab": 300}, {}, "gaps"),
        ({b"a": 0}, {}, "256 bytes"),
        (BYTES, {256: ("<far>", True)}, "256 that follow"),
        (BYTES, {0: ("<a>", True), 1: ("<a>", True)}, "token 257 .* repeats"),
        (BYTES, {0: (7, True)}, "must be string"),
    ],
)
def test_a_bad_checkpoint_is_refused(tmp_path, ranks, listed, message):
    result = subprocess.run(
        [PROBE, write(tmp_path, ranks, listed)], capture_output=True, text=True, timeout=PATIENCE
    )
    assert result.returncode == 1 and re.search(f"tiktoken.model: .*{message}", result.stderr)
