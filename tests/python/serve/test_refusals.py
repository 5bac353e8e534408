"""A bad request gets an error in OpenAI's form, which names the field."""

import copy
import json

import openai
import pytest
from openai.types import completion_create_params
from openai.types.chat import completion_create_params as chat_params

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
HI = {"role": "user", "content": "Hi"}
BASES = {CHAT: {"messages": [HI], "max_tokens": 1}, COMPLETIONS: {"prompt": "a", "max_tokens": 1}}
TOOL = {"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}
CALL = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
NAMED = {"type": "function", "function": {"name": "f"}}

SHARED = [
    *(("temperature", value) for value in (-0.1, 2.1, "1", True, 10**400)),
    *(("max_tokens", value) for value in (-1, 1.5, True, 2**63)),
    *(("stop", value) for value in ("", 1, ["a"] * 65, "a" * 1025)),
    *(("logit_bias", {key: 1}) for key in ("a", "-1", "271", "01", "²", "9" * 5000)),
    *(("logit_bias", {"1": value}) for value in (101, None, True)),
    *(("n", value) for value in (0, 129)),
    ("top_p", 1.1),
    ("top_k", -2),
    ("min_p", 2),
    ("presence_penalty", 3),
    ("frequency_penalty", -3),
    ("repetition_penalty", 0),
    ("seed", 2**64),
    ("stream", 1),
    ("model", 4),
    ("mirostat", 2),
]
OF_CHAT = [
    ("max_tokens", {"max_tokens": 0}),
    ("max_tokens", {"max_completion_tokens": 2}),
    ("top_logprobs", {"top_logprobs": 1}),
    ("top_logprobs", {"top_logprobs": 21, "logprobs": True}),
    ("logprobs", {"logprobs": 1}),
    ("stream_options.other", {"stream_options": {"other": True}}),
    ("store", {"store": True}),
    ("store", {"store": 0}),
    ("modalities", {"modalities": ["text", "audio"]}),
    ("reasoning_effort", {"reasoning_effort": "high"}),
    ("functions", {"functions": [TOOL["function"]]}),
    ("messages", {"messages": None}),
    ("messages", {"messages": []}),
    ("messages", {"messages": [HI | {"content": "refuse"}]}),
    ("messages[1].role", {"messages": [HI, HI | {"role": "narrator"}]}),
    ("messages[0].content", {"messages": [{"role": "user"}]}),
    ("messages[0].content[0].type", {"messages": [HI | {"content": [{"type": "image_url"}]}]}),
    ("messages[0].tool_call_id", {"messages": [HI | {"role": "tool"}]}),
    ("messages[0].tool_calls", {"messages": [HI | {"tool_calls": [CALL]}]}),
    ("chat_template_kwargs.messages", {"chat_template_kwargs": {"messages": []}}),
    ("response_format.type", {"response_format": {"type": "xml"}}),
    ("response_format.json_schema", {"response_format": {"type": "json_schema"}}),
    ("stop", {"stop": "}", "response_format": {"type": "json_object"}}),
    ("stop", {"stop": "}", "tools": [TOOL], "tool_choice": "required"}),
    ("tool_choice", {"tool_choice": "required"}),
    ("tool_choice.function.name", {"tool_choice": NAMED}),
    ("tools[0].type", {"tools": [{"type": "custom"}]}),
    ("tools[1].function.name", {"tools": [TOOL, TOOL]}),
]
OF_COMPLETIONS = [
    *(("prompt", {"prompt": value}) for value in (None, "", [], 1, ["a"] * 129)),
    ("prompt[1]", {"prompt": [1, 271]}),
    ("prompt[1]", {"prompt": [1, "a"]}),
    ("prompt[0][0]", {"prompt": [[-1]]}),
    ("n", {"prompt": ["a", "b"], "n": 65}),
    ("logprobs", {"logprobs": True}),
    ("echo", {"echo": True, "logprobs": 0}),
    ("best_of", {"best_of": 2}),
    ("suffix", {"suffix": "."}),
]


def assert_refused(response, param):
    assert (response.status, response.error["param"]) == (400, param), response.text
    assert (param or "body") in response.error["message"]
    assert len(response.text) < 1000


@pytest.mark.parametrize("path", BASES)
def test_shared_fields(server, path):
    for name, value in SHARED:
        assert_refused(server.post(path, BASES[path] | {name: value}), name)


@pytest.mark.parametrize(("path", "cases"), [(CHAT, OF_CHAT), (COMPLETIONS, OF_COMPLETIONS)])
def test_own_fields(server, path, cases):
    for param, fields in cases:
        assert_refused(server.post(path, BASES[path] | fields), param)


def test_the_client_raises_its_own_error(chat):
    with pytest.raises(openai.BadRequestError) as caught:
        chat(temperature=3, stream=True)
    assert (caught.value.param, caught.value.type) == ("temperature", "invalid_request_error")


@pytest.mark.parametrize(
    ("path", "params"), [(CHAT, chat_params), (COMPLETIONS, completion_create_params)]
)
def test_every_field_of_the_openai_package_is_known_and_may_be_null(server, path, params):
    names = params.CompletionCreateParamsStreaming.__annotations__
    assert server.post(path, dict.fromkeys(names) | BASES[path]).status == 200
    for name in names:
        assert "unknown_parameter" not in server.post(path, BASES[path] | {name: 7.5}).text


def test_what_asks_for_nothing_is_taken(chat):
    neutral = {
        "store": False,
        "modalities": ["text"],
        "tools": [],
        "tool_choice": "none",
        "stop": [],
    }
    notes = {"user": "u", "metadata": {"a": "b"}, "service_tier": "auto", "prompt_cache_key": "k"}
    extra = {"top_k": -1, "n": 1.0, "unheard_of": None}
    assert chat(**neutral, **notes, extra_body=extra).choices == chat().choices


@pytest.mark.parametrize(
    ("param", "text"),
    [
        *((None, text) for text in (b"", b"{", b"[]", b"null", b'{"prompt": "\xff"}', b"{}{}")),
        (None, b"[" * 100_000),
        (None, b'{"seed": ' + b"9" * 5000 + b"}"),
        (None, rb'{"\ud800": 1}'),
        ("prompt", rb'{"prompt": "\ud800"}'),
        ("prompt", b'{"prompt": "a", "prompt": "b"}'),
        *(("top_p", b'{"prompt": "a", "top_p": %b}' % each) for each in (b"NaN", b"1e999")),
        ("user" + "[0]" * 64, b'{"user": ' + b"[" * 100 + b"]" * 100 + b"}"),
        ("user.a[1]", b'{"user": {"a": [0, -Infinity]}}'),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_odd_json(server, param, text):
    assert_refused(server.post(COMPLETIONS, text), param)


def places_in(value):
    for key, inner in enumerate(value) if isinstance(value, list) else value.items():
        yield (key,)
        if isinstance(inner, list | dict):
            yield from ((key, *rest) for rest in places_in(inner))


@pytest.mark.slow(share=0.25)
@pytest.mark.parametrize("odd", [None, True, 0, 5e-324, -(10**30), "\0", [[]], {"": {}}], ids=repr)
def test_no_value_in_any_place_is_a_failure_of_the_server(server, odd):
    schema = {
        "type": "object",
        "properties": {"a": {"enum": [1]}},
        "required": ["a"],
        "minProperties": 1,
    }
    full = {
        "messages": [
            HI | {"name": "n", "content": [{"type": "text", "text": "a"}]},
            {"role": "assistant", "tool_calls": [CALL], "reasoning_content": "r"},
            {"role": "tool", "content": "1", "tool_call_id": "1"},
        ],
        "tools": [{"type": "function", "function": {"name": "f", "parameters": schema}}],
        "tool_choice": {
            "type": "allowed_tools",
            "allowed_tools": {"mode": "auto", "tools": [NAMED]},
        },
        "response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": schema}},
        "chat_template_kwargs": {"cue": ""},
        "stream_options": {"include_usage": True},
        "logit_bias": {"5": 1},
        **dict.fromkeys(
            ["temperature", "top_p", "min_p", "top_k", "seed", "repetition_penalty"], 1
        ),
    }
    full = json.loads(json.dumps(full))  # No part is shared.
    assert server.post(CHAT, full | {"max_tokens": 1}).status == 200
    for *way, last in places_in(full):
        body = inner = copy.deepcopy(full)
        for key in way:
            inner = inner[key]
        inner[last] = odd
        response = server.post(CHAT, body | {"max_tokens": 1})
        assert response.status == 200 or response.error["param"], (way, last)
    assert server.log() == ""


@pytest.mark.parametrize(
    ("path", "param", "value"),
    [
        *((COMPLETIONS, "prompt", value) for value in ("x" * 1024, "x" * 10**6, [1] * 1024)),
        *((CHAT, "messages", [HI | {"content": "x" * size}]) for size in (1024, 10**6)),
        (CHAT, "messages", [HI] * 2000),
    ],
    ids=lambda value: str(len(value)),
)
def test_a_prompt_beyond_the_context(server, path, param, value):
    response = server.post(path, {param: value, "stream": True})
    assert_refused(response, param)
    assert response.error["code"] == "context_length_exceeded"


def test_a_body_that_is_too_large(server):
    megabyte = b" " * 2**20
    announced = server.post(COMPLETIONS, b"", {"Content-Length": str(2**40)})
    for response in (
        announced,
        *(server.post(COMPLETIONS, each) for each in (megabyte * 9, iter([megabyte] * 9))),
    ):
        assert (response.status, response.error["code"]) == (413, "request_too_large")
    assert server.post(COMPLETIONS, iter([megabyte] * 7 + [b'{"prompt": "a"}'])).status == 200


def test_other_endpoints(server):
    for path in "/v1/embeddings", "/v1/rerank":
        response = server.post(path, {"input": "a"})
        assert_refused(response, "model")
        assert "is a language model" in response.error["message"]
    for status, response in (404, server.post("/chat/completions", {})), (405, server.get(CHAT)):
        assert (response.status, response.error["code"]) == (status, "unknown_url")
