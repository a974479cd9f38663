"""Chat templates render as transformers renders them."""

import json
import random
import sys
import unicodedata
from itertools import product
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer, models
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from harness.published import published
from harness.server import DEFAULT_MODEL
from text import template_cases as cases
from text.template_probe import ask_probe

CHAT = {"messages": cases.CHAT}


def ask_transformers(tokenizer, conversation, source=None):
    """The text, or None if rendering fails."""
    options = dict(conversation)
    messages, variables = options.pop("messages"), options.pop("variables", {})
    try:
        return tokenizer.apply_chat_template(
            messages, chat_template=source, tokenize=False, **options, **variables
        )
    except Exception:  # A template can raise any error that Python has.
        return None


def assert_checkpoint_matches(folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)

    def expected():
        return [ask_transformers(tokenizer, chat) for chat in cases.CONVERSATIONS]

    before = expected()
    answers = ask_probe({"checkpoint": folder, **chat} for chat in cases.CONVERSATIONS)
    for answer, *texts in zip(answers, before, expected(), strict=True):
        assert answer["text"] in texts  # The two differ if midnight has passed.


@pytest.fixture
def checkpoint(tmp_path):
    backend = Tokenizer(models.BPE({"a": 0}, []))
    PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>").save_pretrained(tmp_path)
    return tmp_path


@pytest.fixture
def render(checkpoint):
    """Gives (source, text from transformers or None, answer of the probe) for each source."""
    tokenizer = AutoTokenizer.from_pretrained(checkpoint)

    def render_all(sources, conversation=CHAT):
        files = [checkpoint / f"{i}.jinja" for i in range(len(sources))]
        for file, source in zip(files, sources, strict=True):
            file.write_bytes(source.encode())
        answers = ask_probe({"checkpoint": checkpoint, "file": f, **conversation} for f in files)
        texts = [ask_transformers(tokenizer, conversation, source) for source in sources]
        return list(zip(sources, texts, answers, strict=True))

    return render_all


def assert_all_match(results):
    wrong = [
        (source, text, answer)
        for source, text, answer in results
        if text is None or answer.get("text") != text
    ]
    assert not wrong, "\n".join(map(str, wrong[:40]))


@pytest.mark.parametrize("model", [DEFAULT_MODEL, "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_published_templates(model):
    assert_checkpoint_matches(Path(snapshot_download(model, allow_patterns=["*.json", "*.txt"])))


@pytest.mark.parametrize("conversation", cases.CONVERSATIONS)
def test_chat_templates(render, conversation):
    assert_all_match(render(cases.CHAT_TEMPLATES, conversation))


@pytest.mark.parametrize("folder", published("chat_template.jinja"), ids=str)
def test_templates_at_hand(render, folder):
    source = (folder / "chat_template.jinja").read_text()
    tokens = {"bos_token": "<s>"}
    rendered = 0
    for conversation in cases.CONVERSATIONS + cases.AGENT_CONVERSATIONS:
        conversation = conversation | {"variables": tokens | conversation.get("variables", {})}
        ((_, text, answer),) = render([source], conversation)
        # Each template refuses some form of a call's arguments.
        assert answer.get("text") == text and "load_error" not in answer, (conversation, answer)
        rendered += text is not None
    assert rendered > 12


def test_kimis_tokenizer_class_sorts_the_keys_of_tools(checkpoint):
    config = {"tokenizer_class": "TikTokenTokenizer", "chat_template": "{{ tools | tojson }}"}
    (checkpoint / "tokenizer_config.json").write_text(json.dumps(config))
    (answer,) = ask_probe([{"checkpoint": checkpoint, "tools": cases.TOOLS, **CHAT}])
    assert answer["text"] == json.dumps(cases.TOOLS, sort_keys=True, ensure_ascii=False)


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_statements(render):
    assert_all_match(render(cases.STATEMENTS))


def test_what_fails_in_transformers_fails(render):
    for source, text, answer in render(cases.FAILING_STATEMENTS):
        assert text is None and "text" not in answer, source


def test_every_operation_on_every_value(render):
    values = cases.split_cases(cases.VALUES)
    operations = cases.split_cases(cases.OPERATIONS)
    operations += [f"a {op} b" for op in cases.OPERATORS]
    right_operands = ["missing", "-2", "0.5", "'a'", "[3, 2]", "{}"]
    results = render(
        [
            f"{{% set a, b = {a}, {b} %}}{{{{ [{operation}] }}}}"
            for a, operation in product(values, operations)
            for b in (right_operands if operation.endswith(" b") else ["0"])
        ]
    )
    # Shoal may decline what is rare, but never gives another answer.
    kept = [r for r in results if "is not supported" not in r[2].get("render_error", "")]
    wrong = [(source, text, answer) for source, text, answer in kept if answer.get("text") != text]
    assert not wrong, "\n".join(map(str, wrong[:80]))
    assert len(kept) > 0.95 * len(results)


def test_whitespace_control(render):
    rng = random.Random(0)

    def piece():
        left, right = rng.choices(["", "", "-", "+"], k=2)
        tags = [
            f"{{%{left} set a = 1 {right}%}}",
            f"{{#{left} note {right}#}}",
            f"{{{{{left} 1 {right.strip('+')}}}}}",
        ]
        return rng.choice([*tags, " ", "\t", "\n", "\n", "\r\n", "\r", "\u3000", "x", "{ "])

    sources = ["".join(piece() for _ in range(12)) for _ in range(500)]
    assert_all_match(render([source for source in sources if source.strip()]))


def test_scopes(render):
    rng = random.Random(0)

    def block(depth, in_loop):
        return "".join(statement(depth, in_loop) for _ in range(rng.randint(1, 3)))

    def statement(depth, in_loop):
        x, y = rng.choices("abc", k=2)
        simple = [f"{{{{ {x} }}}},", f"{{% set {x} = {y} ~ 1 %}}", f"{{% set {x} = {depth} %}}"]
        if depth == 0 or rng.random() < 0.5:
            return rng.choice(simple + ["{% break %}", "{% continue %}"] * in_loop)
        inner, closed, looped = (block(depth - 1, flag) for flag in (in_loop, False, True))
        return rng.choice(
            [
                f"{{% if {x} %}}{inner}{{% else %}}{closed}{{% endif %}}",
                f"{{% for {x} in 'pq' if {y} != 'p' %}}{looped}{{% else %}}{inner}{{% endfor %}}",
                f"{{% set {x} %}}{closed}{{% endset %}}",
                f"{{% generation %}}{closed}{{% endgeneration %}}",
                f"{{% macro m{depth}({x}) %}}{closed}{{% endmacro %}}{inner}{{{{ m{depth}(0) }}}}",
            ]
        )

    sources = [block(3, False) + block(1, False) for _ in range(400)]
    assert_all_match(render(sources, CHAT | {"variables": {"a": "A", "b": "B"}}))


def test_every_character(render):
    assigned = [
        chr(code)
        for code in range(sys.maxunicode + 1)
        if unicodedata.category(chr(code)) not in ("Cn", "Cs", "Co", "Lo")
    ]
    # Unicode versions later than Python's gave these a capital, or took their case away.
    words = [c + "a" for c in assigned if c not in "ƛɤꟓꟕʕ"] + ["ΟΔΟΣ", "ΑΣ.Α", "Σ", "Α'Σ", "世a"]
    operations = ["[w]", "w | upper", "w | lower", "w.title()", "w.strip()", "w.splitlines()"]
    sources = [
        f"{{% for w in words %}}{{{{ {operation} }}}}#{{% endfor %}}"
        for operation in [*operations, "w | tojson", "w | tojson(true)"]
    ]
    for source, text, answer in render(sources, CHAT | {"variables": {"words": words}}):
        pairs = zip(text.split("#"), answer["text"].split("#"), strict=True)
        assert [pair for pair in pairs if pair[0] != pair[1]] == [], source


TOKENS = "{{ [bos_token, eos_token, image_token, audio_token, add_bos_token] }}"
TURNS = "{% for message in messages %}{{ message.content }}{% endfor %}"
NAMED = [{"name": "tool_use", "template": TURNS * 2}, {"name": "default", "template": TURNS}]
TOKEN_OBJECT = {"__type": "AddedToken", "content": "<s>", "lstrip": False}
OLD_TOKENS = {"special_tokens_map.json": '{"eos_token": {"content": "<old>"}}'}


@pytest.mark.parametrize(
    "settings, files",
    [
        ({"chat_template": NAMED}, {}),
        ({"chat_template": NAMED}, {"chat_template.jinja": "file\r\n" + TURNS + "\n"}),
        ({}, {"chat_template.jinja": TURNS, "additional_chat_templates/tool_use.jinja": TURNS * 3}),
        ({"bos_token": TOKEN_OBJECT, "image_token": "<i>", "add_bos_token": True}, {}),
        ({"bos_token": None, "extra_special_tokens": {"audio_token": "<a>"}}, {}),
        ({}, OLD_TOKENS),
        ({"added_tokens_decoder": {}}, OLD_TOKENS),
    ],
)
def test_checkpoint_layouts(checkpoint, settings, files):
    config = checkpoint / "tokenizer_config.json"
    defaults = json.loads(config.read_text()) | {"chat_template": TOKENS + TURNS}
    for name, text in (files | {config.name: json.dumps(defaults | settings)}).items():
        (checkpoint / name).parent.mkdir(exist_ok=True)
        (checkpoint / name).write_bytes(text.encode())
    assert_checkpoint_matches(checkpoint)
