"""A random model says nothing sensible, so whatever shape its output has is the grammar's doing."""

import datetime
import ipaddress
import json
import os
import random
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from jsonschema import Draft202012Validator
from openai.lib.streaming.chat import ChatCompletionStreamState

from elastic.operating import scale, settle
from harness.checkpoints import build_model, save_checkpoint
from harness.completions import complete
from harness.schemas import random_pattern, random_schema
from harness.server import Server

HELLO = [{"role": "user", "content": "hello"}]
TEMPLATE = """{% if tools %}{{ tools | tojson }} go in <tool_call></tool_call>{% endif %}
{% for m in messages %}{{ m.content }}<|end|>{% endfor %}{% if think %}<think>
{% endif %}"""
POINT = {
    "type": "object",
    "properties": {"x": {"type": "integer", "minimum": 1, "maximum": 99}, "y": {"enum": ["é", 2]}},
    "required": ["x", "y"],
    "additionalProperties": False,
}
# Wherever whitespace is allowed, a random model would write all that it may.
TERSE = dict.fromkeys(" \t\r\n", -4)
TOOLS = [
    {"type": "function", "function": {"name": "move", "parameters": POINT, "strict": True}},
    {"type": "function", "function": {"name": "rest"}},
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    from transformers import AutoTokenizer

    folder = save_checkpoint(build_model("olmoe"), tmp_path_factory.mktemp("reasoner"))
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(
        ["<think>", "</think>", "<tool_call>", "</tool_call>"], special_tokens=True
    )
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def server(model):
    with Server(model, "-dp", 2) as server:
        yield server


def biases(server, by_text):
    """A `logit_bias` for texts that are one token each."""
    ids = (server.post("/tokenize", {"prompt": text}).json()["tokens"] for text in by_text)
    return {token: bias for (token,), bias in zip(ids, by_text.values(), strict=True)}


def chat(server, bias=None, **fields):
    """Returns the first choice, once the client's stream helper has been seen to give the same."""
    bias = biases(server, TERSE | {"<think>": -100} | (bias or {}))
    fields = {"model": server.model, "messages": HELLO, "seed": 1, "logit_bias": bias} | fields
    (whole,) = server.client.chat.completions.create(**fields).choices
    state = ChatCompletionStreamState()
    for chunk in server.client.chat.completions.create(stream=True, **fields):
        type(chunk).model_validate(chunk.to_dict(), strict=True)
        state.handle_chunk(chunk)
    (streamed,) = state.current_completion_snapshot.choices
    assert summary(streamed) == summary(whole)
    for choice in (whole, streamed):
        assert len({call.id for call in choice.message.tool_calls or []}) == len(calls_of(choice))
    return whole


def calls_of(choice):
    return [(c.function.name, c.function.arguments) for c in choice.message.tool_calls or []]


def summary(choice):
    reasoning = [getattr(choice.message, name, None) for name in ("reasoning", "reasoning_content")]
    return choice.message.content or "", reasoning, calls_of(choice), choice.finish_reason


def following(schema):
    return {"type": "json_schema", "json_schema": {"name": "s", "schema": schema, "strict": True}}


def check_200_schemas(server, end_bias):
    """`end_bias` favours what ends a run of letters."""
    bias = biases(server, TERSE | dict.fromkeys('"@.', end_bias) | dict.fromkeys("}],", 3))

    def check(seed):
        schema = random_schema(seed)
        fields = {"response_format": following(schema), "logit_bias": bias, "max_tokens": 4000}
        (choice,) = complete(server, "JSON:", seed=seed, **fields)
        assert choice["finish_reason"] == "stop", (schema, choice)
        checker = Draft202012Validator.FORMAT_CHECKER
        Draft202012Validator(schema, format_checker=checker).validate(json.loads(choice["text"]))
        return choice["text"]

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(check, range(200)))) > 150


def test_200_schemas_give_200_valid_outputs(server):
    check_200_schemas(server, end_bias=5)


@pytest.mark.slow
def test_200_schemas_with_a_real_tokenizer(tiny_model):
    with Server(tiny_model) as server:
        check_200_schemas(server, end_bias=9)


@pytest.mark.parametrize(
    ("kind", "parse"),
    [
        ("date", datetime.date.fromisoformat),
        ("time", datetime.time.fromisoformat),
        ("date-time", datetime.datetime.fromisoformat),
        ("ipv4", ipaddress.IPv4Address),
    ],
)
def test_formats_give_values_that_exist(server, kind, parse):
    # These digits lead to the ends of months and minutes, and to leading zeros.
    bias = biases(server, dict.fromkeys("02369", 4) | {'"': 6})
    schema = following({"type": "string", "format": kind})
    choices = complete(
        server, list("abcd"), n=64, response_format=schema, logit_bias=bias, seed=1, max_tokens=64
    )
    assert len({parse(json.loads(choice["text"])) for choice in choices}) > 30


def test_strings_match_random_patterns(server):
    ended = 0
    for seed in range(60):
        pattern = f"^{random_pattern(random.Random(seed))}x$"
        fields = {"response_format": following({"type": "string", "pattern": pattern})}
        for choice in complete(server, "a", n=16, seed=1, max_tokens=24, **fields):
            if choice["finish_reason"] == "stop":
                assert re.fullmatch(pattern, json.loads(choice["text"]))
                ended += 1
    assert ended > 600


def test_json_object(server):
    bias = {'"': 6, "}": 3, "]": 3}
    choice = chat(server, bias, response_format={"type": "json_object"})
    assert isinstance(json.loads(choice.message.content), dict)


@pytest.mark.parametrize(
    ("kind", "value", "pattern"),
    [
        ("regex", r"[à-ÿ]{3}-\d", r"[à-ÿ]{3}-\d"),
        ("choice", ["yes", " no\n"], "yes| no\n"),
        ("grammar", 'root ::= "(" [0-9] ")"', r"\(\d\)"),
        ("grammar", 'start: "a" /[x-z]/', "a[x-z]"),
        ("json", '{"const": [1]}', r"\[1\]"),
    ],
)
def test_the_fields_of_vllm(server, kind, value, pattern):
    for fields in ({"structured_outputs": {kind: value}}, {f"guided_{kind}": value}):
        for choice in complete(server, ["a", "b"], n=2, max_tokens=40, min_tokens=30, **fields):
            assert re.fullmatch(pattern, choice["text"]) and choice["finish_reason"] == "stop"


@pytest.mark.parametrize(
    ("schema", "named"),
    [
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"properties": {"a": {"not": {"type": "null"}}}}, "not"),
        ({"type": "number", "multipleOf": 0.5}, "multipleOf"),
        ({"$ref": "other.json"}, "other.json"),
        ({"type": "string", "pattern": "("}, "enforced"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "minimum"),
        ({"type": "thing"}, "thing"),
        ({"enum": ["x" * 300_000]}, "256 KiB"),
        (7, "object"),
    ],
)
def test_a_schema_that_cannot_be_enforced_is_refused(server, schema, named):
    with pytest.raises(openai.BadRequestError, match=named) as refusal:
        chat(server, response_format=following(schema))
    assert refusal.value.param == "response_format"


def check_required_calls(server):
    # Ending must be no likelier than the line break that leads to another call. A model that spells
    # out <think> by chance must not go on until the context is full.
    bias = {"<|end|>": TERSE["\n"], "</think>": 100}
    counts = set()
    for seed in range(8):
        choice = chat(server, bias, tools=TOOLS, tool_choice="required", seed=seed)
        assert (choice.message.content, choice.finish_reason) == (None, "tool_calls")
        counts.add(len(calls_of(choice)))
        for name, arguments in calls_of(choice):
            schema = {"move": POINT, "rest": {"const": {}}}[name]
            Draft202012Validator(schema).validate(json.loads(arguments))
    assert max(counts) > 1


def test_required_calls_follow_their_schemas(server):
    check_required_calls(server)


@pytest.mark.parametrize("markers", ["[TOOL_CALLS]", "<|tool_call|>", "<tool_call><function="])
def test_the_template_decides_the_format_of_calls(model, tmp_path, markers):
    template = tmp_path / "template.jinja"
    template.write_text(TEMPLATE.replace("<tool_call></tool_call>", markers))
    with Server(model, "--chat-template", template) as server:
        check_required_calls(server)


@pytest.mark.parametrize("name", ["move", "rest"])
def test_tool_choice_picks_one(server, name):
    named = {"type": "function", "function": {"name": name}}
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [named]}}
    for fields in ({"tool_choice": named}, {"tool_choice": allowed, "parallel_tool_calls": False}):
        choice = chat(server, {"<|end|>": -100}, tools=TOOLS, **fields)
        assert [called for called, _ in calls_of(choice)] == [name]


def test_a_strict_tool_binds_a_call_that_the_model_chooses(server):
    eager = {"<tool_call>": 100}
    choice = chat(server, eager, tools=TOOLS[:1], parallel_tool_calls=False)
    ((_, arguments),) = calls_of(choice)
    Draft202012Validator(POINT).validate(json.loads(arguments))
    assert not calls_of(chat(server, eager, tools=TOOLS, tool_choice="none", max_tokens=5))


def test_a_loose_tool_is_called_whatever_its_schema(server):
    tool = {"type": "function", "function": {"name": "f", "parameters": {"not": {"const": 1}}}}
    fields = {"tools": [tool], "tool_choice": "required", "parallel_tool_calls": False}
    ((_, arguments),) = calls_of(chat(server, {'"': 6, "}": 3, "]": 3}, **fields))
    assert isinstance(json.loads(arguments), dict)


def test_max_tokens_inside_a_call(server):
    fields = {"tools": TOOLS[:1], "tool_choice": "required", "parallel_tool_calls": False}
    whole = chat(server, extra_body={"return_token_ids": True}, **fields)
    (second_key,) = biases(server, {"y": 0})
    cut = chat(server, max_tokens=whole.token_ids.index(second_key), **fields)
    ((_, some),), ((_, arguments),) = calls_of(cut), calls_of(whole)
    assert cut.finish_reason == "length" and some and arguments.startswith(some)


@pytest.mark.parametrize("opened_by_template", [False, True])
def test_reasoning_is_free_and_the_answer_is_not(server, opened_by_template):
    extra = {"chat_template_kwargs": {"think": opened_by_template}}
    bias = {"<think>": -100 if opened_by_template else 7, "</think>": 4}
    choice = chat(server, bias, response_format=following(POINT), extra_body=extra)
    assert choice.message.reasoning and "</think>" not in choice.message.reasoning
    Draft202012Validator(POINT).validate(json.loads(choice.message.content))


def test_a_grammar_follows_its_request_to_another_worker(model):
    points = {"type": "array", "items": POINT, "minItems": 150, "maxItems": 150}
    with Server(model, "-dp", 2) as server:
        fields = {"n": 2, "seed": 3, "max_tokens": 4000, "guided_json": points}
        fields["logit_bias"] = biases(server, TERSE)

        def texts_despite(disturb):
            texts, body = ["", ""], {"prompt": "a", "stream": True} | fields
            with server.http.stream("POST", "/v1/completions", json=body) as response:
                events = (line for line in response.iter_lines() if line.startswith("data: {"))
                for count, event in enumerate(events):
                    (choice,) = json.loads(event.removeprefix("data: "))["choices"]
                    texts[choice["index"]] += choice["text"]
                    if count == 50:
                        disturb()
            return texts

        expected = [choice["text"] for choice in complete(server, "a", **fields)]
        for text in expected:
            Draft202012Validator(points).validate(json.loads(text))
        victim = server.worker_pids()[0]
        assert texts_despite(lambda: os.kill(victim, signal.SIGKILL)) == expected
        assert server.status()["replays"] > 0
        settle(server, 2, without=[0])
        assert texts_despite(lambda: scale(server, 1)) == expected
        assert server.status()["handovers"] > 0
