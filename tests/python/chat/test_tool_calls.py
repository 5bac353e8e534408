"""A template shows how its model writes calls. These are then read, or forced by a grammar."""

import json
import re
from functools import cache

import llguidance
import pytest
from rabbet._chat.template import ChatTemplate
from rabbet._chat.tools import CallFormat, CallReader
from support.chat_templates import QWEN, STYLES, chat_model, tokenizer_of

CITY = {"$ref": "#/$defs/name"}
SCHEMA = {"properties": {"city": CITY}, "required": ["city"], "$defs": {"name": {"type": "string"}}}
TOOLS = [
    {"type": "function", "function": {"name": "get"}},
    {"type": "function", "function": {"name": "get_weather", "parameters": SCHEMA}},
]
WEATHER, GET = ("get_weather", {"city": 'é "}]</tool_call>'}), ("get", {})
ARGUMENTS = json.dumps(WEATHER[1], ensure_ascii=False)
W, G = f'{{"name": "get_weather", "arguments": {ARGUMENTS}}}', '{"name": "get", "arguments": {}}'
HERMES = "<tool_call>\n{}\n</tool_call>".format
# What each model writes for WEATHER, and for that and GET.
WRITTEN = {
    "qwen2.5": (HERMES(W), f"{HERMES(W)}\n{HERMES(G)}"),
    "qwen3": (HERMES(W), f"{HERMES(W)}\n{HERMES(G)}"),
    "llama3": (W.replace("arguments", "parameters"), None),
    "mistral": (f"[TOOL_CALLS] [{W}]", f"[TOOL_CALLS] [{W}, {G}]"),
    "tekken": (
        f"[TOOL_CALLS]get_weather[ARGS]{ARGUMENTS}",
        f"[TOOL_CALLS]get_weather[ARGS]{ARGUMENTS}[TOOL_CALLS]get[ARGS]{{}}",
    ),
}


@pytest.fixture(scope="module")
def format_of(tmp_path_factory):
    @cache
    def format_of(style, template=None):
        model = chat_model(tmp_path_factory.mktemp("tools"), style, template)
        return CallFormat.of(ChatTemplate(model))

    return format_of


def read(format, text):
    """The content and the calls, which must not depend on how the text is cut."""
    results = []
    for size in 1, 3, len(text):
        reader = CallReader(format, TOOLS)
        pieces = re.findall(rf"<\|python_tag\|>|.{{1,{size}}}", text, re.DOTALL)
        shown = "".join(map(reader.push, pieces))
        rest, calls = reader.finish()
        results.append((shown + rest, [(name, json.loads(spelled)) for name, spelled in calls]))
    assert results[1:] == results[:-1]
    return results[0]


@pytest.mark.parametrize("style", WRITTEN)
def test_calls_are_read(style, format_of):
    one, two = WRITTEN[style]
    assert read(format_of(style), f" {one}\n") == ("", [WEATHER])
    if two:
        assert read(format_of(style), f"Let me see.\n{two}") == ("Let me see.", [WEATHER, GET])


@pytest.mark.parametrize(
    ("style", "text", "content"),
    [
        ("qwen3", '<tool_call>{"arguments":{},"name":"get"}</tool_call>', ""),
        ("qwen3", f"{HERMES(G)}\n{HERMES('{')}", f"\n{HERMES('{')}"),
        ("qwen3", f"<tool_call> is a tag. {HERMES(G)} So.", "<tool_call> is a tag. So."),
        ("llama3", '<|python_tag|>{"type": "function", "name": "get", "parameters": {}}', ""),
        ("mistral", '[TOOL_CALLS][{"name": "get", "arguments": {}, "id": "a"}]', ""),
        ("tekken", "[TOOL_CALLS]get[CALL_ID]abcdefghi[ARGS] {}", ""),
    ],
)
def test_what_models_vary(style, text, content, format_of):
    assert read(format_of(style), text) == (content, [GET])


@pytest.mark.parametrize("style", WRITTEN)
def test_what_is_no_call_stays_content(style, format_of):
    one = WRITTEN[style][0]
    wrong = [
        "[]",
        '"a"',
        "{'a': 1}",
        '{"a": NaN}',
        '{"a": 1e999}',
        r'{"a": "\ud800"}',
        '{"a":' * 2000,
    ]
    for text in [
        *(one.replace(ARGUMENTS, each) for each in wrong),
        *(one[:end] for end in range(1, len(one), 5)),
        one[:-1],
        one.replace("get_weather", "get_news"),
        ' {"a": 1} <tool [TOOL \n',
    ]:
        assert read(format_of(style), text) == (text, [])


def test_bare_json_is_a_call_only_at_the_start(format_of):
    text = f"Write {WRITTEN['llama3'][0]}"
    assert read(format_of("llama3"), text) == (text, [])


@pytest.mark.parametrize("style", WRITTEN)
def test_content_is_not_held_back(style, format_of):
    assert CallReader(format_of(style), TOOLS).push("a < b {c} [d]") == "a < b {c} [d]"


@pytest.mark.parametrize(
    "template",
    [
        STYLES["chatml"].template,
        QWEN.replace("if tools", "if false"),
        QWEN.replace("m.tool_calls", "[]"),
        QWEN.replace("call.arguments | tojson", "call.arguments"),
        QWEN.replace("call.arguments | tojson", "call.arguments | tojson | tojson"),
        "{{ raise_exception('No.') }}",
    ],
    ids=["ignores both", "ignores tools", "ignores calls", "Python", "quoted", "refuses"],
)
def test_what_is_not_understood_is_none(template, format_of):
    assert format_of("qwen3", template) is None


@pytest.mark.parametrize("style", WRITTEN)
def test_the_grammar_takes_valid_calls_and_no_others(style, format_of):
    # Given a tokenizer.json, llguidance takes any added token for a control token.
    tokenizer = tokenizer_of(STYLES[style], literals=())
    tokens = llguidance.LLTokenizer(tokenizer.to_str(), eos_token=tokenizer.token_to_id("</s>"))

    def accepts(text, parallel=True):
        matcher = llguidance.LLMatcher(tokens, format_of(style).grammar(TOOLS, parallel))
        assert not matcher.is_error(), matcher.get_error()
        ids = tokenizer.encode(text, add_special_tokens=False).ids
        return matcher.consume_tokens(ids) and matcher.is_accepting()

    one, two = WRITTEN[style]
    assert accepts(one) and accepts(one, parallel=False)
    assert not two or (accepts(two) and not accepts(two, parallel=False))
    for wrong in "", f"a{one}", one.replace("get_weather", "get"), one.replace(ARGUMENTS, "{}"):
        assert not accepts(wrong)
