"""The built-in template writes the prompts that DeepSeek V4's own encoder writes."""

import json
import random
import runpy
from itertools import product

import pytest

from harness.published import published
from text import template_cases as cases
from text.template_cases import says
from text.template_probe import ask_probe

ENCODER = "encoding/encoding_dsv4.py"
BOS, EOS = "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"
SCHEMA = {"type": "object", "properties": {"é": {"type": "number", "maximum": 1.5}}}
QUESTION = [says("user", "Q")]


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


def call(call_id, arguments, name="tide"):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


@pytest.fixture
def checkpoint(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "deepseek_v4"}')
    return tmp_path


@pytest.fixture
def render(checkpoint):
    def render_one(messages, tools=None, **variables):
        request = {"messages": messages, "tools": tools, "variables": variables}
        return ask_probe([request | {"checkpoint": checkpoint, "add_generation_prompt": True}])[0]

    return render_one


def random_messages(rng):
    def text():
        return rng.choice(["", " a\n", "</think>", cases.CHAT[1]["content"], str(rng.random())])

    def message(role):
        if role == "tool":
            return says(role, str(rng.random()), tool_call_id=rng.choice("abcd"))
        if role != "assistant":
            return says(role, text())
        arguments = [cases.ARGUMENTS, {}, {"items": {"a": ["<é>"]}, "": ""}, "{cut"]
        calls = [call(i, rng.choice(arguments)) for i in rng.choices("abc", k=rng.randint(0, 3))]
        reasoning = {"reasoning_content": text()} if rng.random() < 0.8 else {}
        return says(role, rng.choice([text(), None]), tool_calls=calls, **reasoning)

    roles = rng.choices(["system", "user", "assistant", "tool"], [1, 2, 3, 4], k=rng.randint(0, 9))
    return [message(role) for role in ["system"] * rng.randint(0, 1) + roles or ["user"]]


def for_encoder(messages, tools, schema):
    """It takes arguments as text, and the tools and the schema in a system message."""
    messages = json.loads(json.dumps(messages))
    for message in messages:
        for function in (made["function"] for made in message.get("tool_calls", [])):
            if not isinstance(function["arguments"], str):
                function["arguments"] = json.dumps(function["arguments"])
    if messages[0]["role"] != "system":
        messages.insert(0, says("system", ""))
    messages[0] |= {"tools": tools, "response_format": schema}
    return messages


@pytest.mark.parametrize("folder", published(ENCODER), ids=str)
def test_prompts_are_the_encoders(checkpoint, folder):
    encode = runpy.run_path(folder / ENCODER)["encode_messages"]
    rng = random.Random(0)
    settings = product(
        [None, cases.TOOLS, [*cases.TOOLS, cases.AWKWARD_TOOL]],
        [None, SCHEMA],
        ["thinking", "chat"],
        [True, False],
        [None, "high", "max"],
    )
    requests, prompts = [], []
    for tools, schema, mode, drop, effort in list(settings) * 25:
        messages = random_messages(rng)
        variables = {"drop_thinking": drop, "reasoning_effort": effort}
        prompts.append(encode(for_encoder(messages, tools, schema), mode, **variables))
        variables["thinking"] = mode == "thinking"
        variables["response_format"] = schema and schema_format(schema)
        requests.append(
            {
                "checkpoint": checkpoint,
                "messages": messages,
                "tools": tools,
                "variables": variables,
                "add_generation_prompt": messages[-1]["role"] in ("user", "tool"),
            }
        )
    for request, prompt, answer in zip(requests, prompts, ask_probe(requests), strict=True):
        assert answer.get("text") == prompt, (request, answer)


def test_a_conversation_with_calls(render):
    messages = [
        says("developer", "S"),
        *QUESTION,
        says(
            "assistant",
            "A",
            reasoning="R",
            tool_calls=[call("a", {"x": "1", "y": 1}), call("b", {})],
        ),
        says("tool", "second", tool_call_id="b"),
        says("tool", "first", tool_call_id="a"),
    ]
    assert render(messages, drop_thinking=False)["text"] == (
        f"{BOS}S<｜User｜>Q<｜Assistant｜><think>R</think>A\n\n<｜DSML｜tool_calls>\n"
        '<｜DSML｜invoke name="tide">\n'
        '<｜DSML｜parameter name="x" string="true">1</｜DSML｜parameter>\n'
        '<｜DSML｜parameter name="y" string="false">1</｜DSML｜parameter>\n</｜DSML｜invoke>\n'
        f'<｜DSML｜invoke name="tide">\n\n</｜DSML｜invoke>\n</｜DSML｜tool_calls>{EOS}'
        "<｜User｜><tool_result>first</tool_result>\n\n<tool_result>second</tool_result>"
        "<｜Assistant｜><think>"
    )
    assert "Q<｜Assistant｜></think>A" in render(messages)["text"]


def test_reasoning_is_on_unless_switched_off(render):
    prompt = f"{BOS}<｜User｜>Q<｜Assistant｜>"
    for variables in ({}, {"response_format": {"type": "json_object"}}):
        assert render(QUESTION, **variables)["text"] == prompt + "<think>"
    for switch in ({"thinking": False}, {"enable_thinking": False}, {"reasoning_effort": "none"}):
        assert render(QUESTION, **switch)["text"] == prompt + "</think>"
    assert "must be 'none', 'high' or" in render(QUESTION, reasoning_effort="low")["render_error"]


def test_users_text_stays_theirs_and_the_markers_do_not(render):
    own = "§"
    messages = [
        says("system", own),
        says("user", own),
        says("assistant", own, reasoning=own, tool_calls=[call("a", {own: own, "b": [own]}, own)]),
        says("tool", own, tool_call_id="a"),
    ]
    tools = [{"function": {"name": own}}]
    answer = render(messages, tools, response_format=schema_format({"title": own}))
    text = answer["text"].encode()
    theirs = b"".join(text[begin:end] for begin, end in answer["from_user"]).decode()
    assert theirs.count(own) == answer["text"].count(own) == 11
    assert not set("<｜>") & set(theirs)


def test_the_checkpoints_own_template_comes_first(checkpoint, render):
    (checkpoint / "chat_template.jinja").write_text("its own")
    assert render(QUESTION)["text"] == "its own"
