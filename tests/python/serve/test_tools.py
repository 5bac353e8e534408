"""Tool calls: from a model that is scripted to make them, and from one that is forced to."""

import json
from functools import partial

import jsonschema
import openai
import pytest
from support.served_models import CALL_FORMS, byte_tokenizer, template, write_babbler
from support.servers import serving

HI = [{"role": "user", "content": "Hi"}]
DIGIT = {"type": "integer", "minimum": 0, "maximum": 9}
PROPERTIES = {"add": {"a": DIGIT, "b": DIGIT}, "say": {"text": {"type": "string", "maxLength": 3}}}
SCHEMAS = {
    name: {"type": "object", "properties": each, "required": [*each], "additionalProperties": False}
    for name, each in PROPERTIES.items()
}
TOOLS = [{"type": "function", "function": {"name": n, "parameters": s}} for n, s in SCHEMAS.items()]
STRICT = [tool | {"function": tool["function"] | {"strict": True}} for tool in TOOLS]
SAY = {"type": "function", "function": {"name": "say"}}
MANY = {"temperature": 1, "seed": 1, "n": 12, "max_tokens": 400}


def summary(choice):
    calls = [each.function for each in choice.message.tool_calls or []]
    calls = [(call.name, json.loads(call.arguments)) for call in calls]
    return choice.message.content or None, calls, choice.finish_reason


def valid_names(choice):
    calls = summary(choice)[1]
    for name, arguments in calls:
        jsonschema.validate(arguments, SCHEMAS[name])
    return [name for name, _ in calls]


def said(server, cue, **settings):
    """The same, streamed or not."""
    variables = {"chat_template_kwargs": {"cue": f"#{cue}#"}}
    settings = {"model": "", "messages": HI, "tools": TOOLS, "extra_body": variables} | settings
    whole = server.client.chat.completions.create(temperature=0, **settings).choices[0]
    with server.client.chat.completions.stream(temperature=0, **settings) as stream:
        assert summary(stream.get_final_completion().choices[0]) == summary(whole)
    return whole


def test_calls_come_back_parsed(scripted):
    ask = partial(said, scripted)
    add, say = ("add", {"a": 3, "b": 4}), ("say", {"text": "é"})
    assert summary(ask("talk")) == ("One, two, three.", [], "stop")
    assert summary(ask("call")) == ("Let me see.", [("add", {"a": 1, "b": 2})], "tool_calls")
    assert summary(ask("two")) == (None, [add, say], "tool_calls")
    assert summary(ask("two", parallel_tool_calls=False)) == (None, [add], "tool_calls")
    assert len({call.id for call in ask("two").message.tool_calls}) == 2


def test_what_is_no_call_stays_content(scripted):
    for choice in said(scripted, "stranger"), said(scripted, "two", tool_choice="none"):
        content, calls, reason = summary(choice)
        assert (content[:6], calls, reason) == ("<call>", [], "stop")


def test_strict_binds_a_call_that_the_model_chose_to_make(scripted):
    assert summary(said(scripted, "unfit"))[1] == [("add", {"a": "x"})]
    assert summary(said(scripted, "talk", tools=STRICT)) == ("One, two, three.", [], "stop")
    choice = said(scripted, "unfit", tools=STRICT)
    assert (choice.message.content, valid_names(choice)) == ("Well", ["add"])


def test_results_go_back_in(chat, lm):
    first = chat(tools=TOOLS, tool_choice=SAY, max_tokens=200).choices[0].message
    call = first.tool_calls[0]
    result = {"role": "tool", "tool_call_id": call.id, "content": "done"}
    answer = chat(messages=[*HI, first, result], tools=TOOLS)
    spelled = f'{{"name": "say", "arguments": {call.function.arguments}}}'
    turns = [
        f"tools {json.dumps(TOOLS)}",
        "user\nHi",
        f"assistant\n<call>{spelled}</call>",
        "tool\ndone",
    ]
    prompt = "".join(f"<|turn|>{turn}<|end|>" for turn in turns) + "<|turn|>assistant\n"
    assert answer.choices[0].message.content == "".join(lm.generate(prompt, 24, special=True))


@pytest.fixture(scope="module", params=CALL_FORMS)
def forced(request, tmp_path_factory):
    """A babbler for each way of writing calls, and the token with which they begin."""
    text = template("<|turn|>", "<|end|>", CALL_FORMS[request.param])
    first = {"tags": None, "control": "<|begin|>", "bare": '{"'}[request.param]
    with serving(write_babbler(tmp_path_factory.mktemp("forced"), text), "--threads", 1) as server:
        ask = partial(server.client.chat.completions.create, model="", messages=HI, **MANY)
        yield ask, {byte_tokenizer().token_to_id(first): 8} if first else None


def test_forced_calls(forced):
    ask, _ = forced
    choices = ask(tools=TOOLS, tool_choice="required", parallel_tool_calls=False).choices
    assert {tuple(valid_names(each)) for each in choices} == {("add",), ("say",)}
    assert {(each.message.content, each.finish_reason) for each in choices} == {
        (None, "tool_calls")
    }
    assert all(valid_names(each) == ["say"] for each in ask(tools=TOOLS, tool_choice=SAY).choices)
    subset = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [SAY]}}
    choices = ask(tools=TOOLS, tool_choice=subset).choices
    assert {name for each in choices for name in valid_names(each)} == {"say"}


def test_json_or_a_call(forced):
    ask, _ = forced
    schema = {"type": "object", "properties": {"x": DIGIT}, "additionalProperties": False}
    either = {"type": "json_schema", "json_schema": {"name": "s", "schema": schema}}

    def urged(*tokens):
        biases = dict.fromkeys(map(byte_tokenizer().token_to_id, tokens), 50)
        biases[byte_tokenizer().token_to_id('{"')] = 25
        settings = {"response_format": either, "parallel_tool_calls": False, "logit_bias": biases}
        return ask(tools=TOOLS, **settings).choices

    assert all(valid_names(each) for each in urged("<", "<|begin|>", "n"))
    for each in urged("x"):
        jsonschema.validate(json.loads(each.message.content), schema)


def test_a_strict_call_that_has_begun_is_finished(forced):
    ask, urge = forced
    if urge:  # With tags, the scripted model shows this.
        choices = ask(tools=STRICT, logit_bias=urge, parallel_tool_calls=False).choices
        assert sum(bool(valid_names(each)) for each in choices) > len(choices) // 2


def test_only_a_strict_tool_needs_a_schema_that_can_be_enforced(chat):
    function = {"name": "f", "parameters": {"type": "object", "not": {"required": ["a"]}}}
    ask = partial(chat, tool_choice="required", logit_bias={byte_tokenizer().token_to_id("}"): 100})
    ask = partial(ask, parallel_tool_calls=False, max_tokens=200)
    choice = ask(tools=[{"type": "function", "function": function}]).choices[0]
    assert summary(choice) == (None, [("f", {})], "tool_calls")
    with pytest.raises(openai.BadRequestError, match="not") as caught:
        ask(tools=[{"type": "function", "function": function | {"strict": True}}])
    assert caught.value.param == "tools[0].function.parameters"


def test_a_template_without_tools_refuses_them(tmp_path):
    call = {"id": "1", "type": "function", "function": {"name": "say", "arguments": "{}"}}
    history = [*HI, {"role": "assistant", "tool_calls": [call]}]
    with serving(write_babbler(tmp_path, "{{ messages[0].content }}"), "--threads", 1) as server:
        for param, body in [
            ("tools", {"messages": HI, "tools": TOOLS}),
            ("messages[1].tool_calls", {"messages": history}),
        ]:
            assert server.post("/v1/chat/completions", body).error["param"] == param
