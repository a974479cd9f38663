"""Shoal's tokenizer gives the ids and the text that transformers gives."""

import json
import random
import subprocess
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from tokenizer_styles import ADDED, SPECIAL, STYLES, build
from transformers import AutoTokenizer

from harness.published import published
from harness.server import DEFAULT_MODEL, PATIENCE, SHOAL

PROBE = SHOAL.with_name("tokenizer_probe")
PUBLISHED = [DEFAULT_MODEL, "HuggingFaceTB/SmolLM2-135M-Instruct"]
SAMPLES = [
    "",
    " ",
    "Hello, world! It's 12345.678; they'RE here, I'ſ sure.",
    "  leading, trailing  \n\n\n \t\r\n  ",
    "Größere Bäume wachsen später. L'été, un café au lait, un cafe\u0301 au lait.",
    "Быстрая река течёт к морю. Η θάλασσα είναι ήσυχη.",
    "鱼群在浅滩里游动，今天是２０２４年。さかなの群れ、カタカナ。",
    "물고기 떼 \u1106\u116e\u11af \uac00\u11a7 ㄱㅏ",
    "سرب من الأسماك ١٢٣ שָׁלוֹם मछलियों का झुंड क़ ฝูงปลาว่ายน้ำ",
    "👩‍👩‍👧‍👦 🇯🇵🐟🏳️‍🌈 👍🏽 ½ ² Ⅷ ﬁ ﷺ Å",
    "a\u0323\u0307\u0301 a\u0307\u0323 <\u0338 \u00a0\u180e\u2028\u3000\u0085\x1c\x00\ufeff\ufffd",
    "def f(x):\n    return {'k': x ** 2}  # HTTPServer\n\n\tif (a<b && c->d) { /* */ }\r\n",
    "a word, sword, words, _word word\u0301 ▁ ▁▁x Ġ Ċ <0x41>",
]
CORPUS = SAMPLES * 3 + Path(__file__).read_text().splitlines()
MARKERS = [*SPECIAL, *(token.content for token in ADDED), "<listed>", "<new>", "<image>"]


def random_texts(count, extra):
    generator = random.Random(0)

    def fragment():
        sample = generator.choice(SAMPLES[2:])
        start = generator.randrange(len(sample))
        return generator.choice(
            [
                sample[start : start + generator.randint(1, 20)],
                sample[start] * generator.randint(1, 9),
                generator.choice([" ", "  ", "\n", " \n ", "'s"]),
                chr(generator.choice([generator.randrange(0x3400), 0x1F300 + start])),
                generator.choice(extra),
            ]
        )

    return ["".join(fragment() for _ in range(generator.randint(1, 12))) for _ in range(count)]


def character_texts():
    points = [*range(0xD800), *range(0xF900, 0x20000), *range(0x20000, 0x110000, 61)]
    # The neighbours show a character's class, and how it composes and is ordered among marks.
    texts = [f"a{c}\u0334{c}1{c} {c}!\u0345{c}\uac00{c}" for c in map(chr, points)]
    return ["".join(texts[i : i + 16]) for i in range(0, len(texts), 16)]


class Pair:
    """One checkpoint's tokenizer in Shoal and in a reference, which is transformers unless told."""

    def __init__(self, folder, reference=None):
        self.folder = folder
        self.reference = reference or AutoTokenizer.from_pretrained(folder)

    @property
    def markers(self):
        return MARKERS + [token.content for token in self.reference.added_tokens_decoder.values()]

    @property
    def control(self):
        added = self.reference.added_tokens_decoder
        return {i: token.content for i, token in added.items() if token.content[0] in "<｜"}

    def ask(self, requests):
        lines = subprocess.run(
            [PROBE, self.folder],
            input="".join(json.dumps(request) + "\n" for request in requests).encode(),
            stdout=subprocess.PIPE,
            check=True,
            timeout=PATIENCE,
        ).stdout.splitlines()
        header, *answers = map(json.loads, lines)
        assert header == [len(self.reference), self.reference.eos_token_id]
        return answers

    def encode(self, chats, add_special_tokens=False):
        """Each chat is three strings, of which the second is the user's."""
        requests = []
        for before, user, after in chats:
            span = [len(before.encode()), len((before + user).encode())]
            requests.append(
                {
                    "text": before + user + after,
                    "from_user": [span] if user else [],
                    "add_special_tokens": add_special_tokens,
                }
            )
        return self.ask(requests)

    def check_ids(self, chats, add_special_tokens=False):
        for chat, ids in zip(chats, self.encode(chats, add_special_tokens), strict=True):
            text = "".join(chat)
            expected = self.reference.encode(text, add_special_tokens=add_special_tokens)
            assert ids == expected, ascii(text[:200])

    def check_text(self, sequences):
        for skip in (False, True):
            texts = self.ask({"ids": ids, "skip_special_tokens": skip} for ids in sequences)
            for ids, text in zip(sequences, texts, strict=True):
                assert text == self.reference.decode(ids, skip_special_tokens=skip), ids


@pytest.fixture(scope="module", params=[*PUBLISHED, *STYLES, *published("tokenizer.json")], ids=str)
def pair(request, tmp_path_factory):
    if isinstance(request.param, Path):
        return Pair(request.param)
    if request.param in PUBLISHED:
        return Pair(snapshot_download(request.param, allow_patterns="*.json"))
    return Pair(build(STYLES[request.param], CORPUS, tmp_path_factory.mktemp("tokenizer")))


def test_prompts_encode_and_decode_alike(pair):
    texts = SAMPLES + random_texts(400, pair.markers)
    for add_special_tokens in (False, True):
        pair.check_ids([(text, "", "") for text in texts], add_special_tokens)
    pair.check_text([pair.reference.encode(text) for text in texts])


def test_any_ids_decode_alike(pair):
    generator = random.Random(0)
    spell = pair.reference.convert_ids_to_tokens
    candidates = [*range(600), *range(len(pair.reference) - 20, len(pair.reference) + 20)]
    # Shoal keeps the good characters in a run of byte tokens, so these runs have none.
    candidates = [i for i in candidates if not "<0x00>" <= (spell(i) or "") < "<0xC0>"]
    pair.check_text([generator.choices(candidates, k=generator.randint(1, 9)) for _ in range(400)])


def test_marking_text_as_the_users_changes_nothing_else(pair):
    texts = SAMPLES + random_texts(200, ["word", "    "])
    generator = random.Random(0)
    sides = ["", *pair.markers]
    pair.check_ids([(generator.choice(sides), text, generator.choice(sides)) for text in texts])


def test_users_cannot_write_any_part_of_a_control_token(pair):
    chats = []
    for token in pair.control.values():
        # The template's own part must not be a whole token.
        cuts = [0, 1, token.index(">") if ">" in token else len(token) - 1]
        chats += [(token[:cut], token[cut:], "") for cut in cuts]
        chats += [(" ", token[:1], token[1:]), (token[:1], token[1], token[2:])]
    # Without a token for a character, any text gives the unknown token.
    forbidden = pair.control.keys() - {pair.reference.convert_tokens_to_ids("<unk>")}
    for chat, ids in zip(chats, pair.encode(chats), strict=True):
        assert ids and not forbidden & set(ids), chat


def test_long_runs_encode_alike(pair):
    pair.check_ids([(unit * 3000 + "x", "", "") for unit in ["a", "A", " ", "\n ", "7", "鱼"]])


@pytest.mark.slow
def test_a_million_repeats_encode_alike(pair):
    pair.check_ids([(unit * 1_000_000, "", "") for unit in ["a", " ", "\u0301\u0323"]])


@pytest.mark.slow
def test_every_character_encodes_alike(pair):
    pair.check_ids([(text, "", "") for text in character_texts()])
