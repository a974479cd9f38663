"""The grammar and the parser of each family agree, with its markers as special tokens."""

import json

import pytest
from jsonschema import Draft202012Validator

from e2e.test_structured_output import HELLO, POINT, TOOLS, biases, calls_of, chat, following
from harness.checkpoints import build_model, save_checkpoint
from harness.server import Server

DEEPSEEK = (
    "<｜tool▁calls▁begin｜> <｜tool▁call▁begin｜> <｜tool▁sep｜>"
    " <｜tool▁call▁end｜> <｜tool▁calls▁end｜> <think> </think>"
)
# The first of each starts a call, and the last ends the reasoning.
MARKERS = {
    "deepseek_v3": DEEPSEEK.replace(" ", " ```json ", 1),
    "deepseek_v3.1": DEEPSEEK,
    "deepseek_v4": "<｜DSML｜tool_calls> ｜DSML｜ <think> </think>",
    "kimi": "<|tool_calls_section_begin|> <|tool_call_begin|> <|tool_call_argument_begin|>"
    " <|tool_call_end|> <|tool_calls_section_end|> <think> </think>",
    "glm": "<tool_call> <arg_key> </arg_key> <arg_value> </arg_value> </tool_call>"
    " <think> </think>",
    "harmony": "<|channel|> <|start|> <|constrain|> <|message|> <|call|> <|return|>"
    " <think> <|end|>",
}
TURNS = "{% for m in messages %}{{ m.content }}{% endfor %}"


@pytest.fixture(scope="module", params=MARKERS)
def family(request):
    return request.param


@pytest.fixture(scope="module")
def server(family, tmp_path_factory):
    from transformers import AutoTokenizer

    model = build_model("olmoe", vocab_size=953)
    folder = save_checkpoint(model, tmp_path_factory.mktemp("family"))
    # In harmony, the small tokenizer's EOS would only end a message.
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (folder / name).write_text((folder / name).read_text().replace("<|end|>", "<|eos|>"))
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(MARKERS[family].split(), special_tokens=True)
    tokenizer.chat_template = f"{{# {MARKERS[family]} #}}{TURNS}"
    tokenizer.save_pretrained(folder)
    with Server(folder) as server:
        yield server


@pytest.fixture
def brief(family):
    """A bias under which any reasoning soon ends."""
    return {MARKERS[family].split()[-1]: 5}


def check_calls(choice):
    assert choice.finish_reason == "tool_calls"
    for name, arguments in calls_of(choice):
        schema = {"move": POINT, "rest": {"const": {}}}[name]
        Draft202012Validator(schema).validate(json.loads(arguments))
    return [name for name, _ in calls_of(choice)]


def test_required_calls_follow_their_schemas(server, family, brief):
    turns = []
    for seed in range(10):
        bias = brief | {"<|eos|>": -4, "\n": -4 if family == "glm" else 0}
        choice = chat(server, bias, tools=TOOLS, tool_choice="required", seed=seed)
        assert choice.message.content is None
        turns.append(check_calls(choice))
    assert {name for names in turns for name in names} == {"move", "rest"}
    assert (max(map(len, turns)) > 1) == (family != "harmony")


@pytest.mark.parametrize("name", ["move", "rest"])
def test_a_named_tool_is_called_once(server, brief, name):
    named = {"type": "function", "function": {"name": name}}
    assert check_calls(chat(server, brief | {"<|eos|>": -100}, tools=TOOLS, tool_choice=named)) == [
        name
    ]


def test_a_strict_tool_binds_a_call_that_the_model_chooses(server, family, brief):
    eager = {" ": 100, "}": 100} if family == "harmony" else {MARKERS[family].split()[0]: 100}
    choice = chat(server, brief | eager, tools=TOOLS[:1], parallel_tool_calls=False)
    assert check_calls(choice) == ["move"]


def test_reasoning_is_free_and_the_answer_is_not(server, brief):
    bias = brief | {"<think>": 7, "an": 7}  # The second starts "analysis".
    choices = [chat(server, bias, response_format=following(POINT), seed=seed) for seed in range(3)]
    assert any(getattr(choice.message, "reasoning", None) for choice in choices)
    for choice in choices:
        Draft202012Validator(POINT).validate(json.loads(choice.message.content))


@pytest.mark.parametrize("family", ["harmony"], indirect=True)
@pytest.mark.parametrize("token", ["<|call|>", "<|return|>"])
def test_harmonys_stop_tokens_need_not_be_in_the_configuration(server, token):
    reply = server.client.chat.completions.create(
        model=server.model, messages=HELLO, logit_bias=biases(server, {token: 100}), max_tokens=9
    )
    assert (reply.choices[0].finish_reason, reply.usage.completion_tokens) == ("stop", 1)
