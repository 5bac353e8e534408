"""Chat templates give the tokens of transformers, but a message's text stays text."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import cache

import jinja2
import pytest
import rabbet
from rabbet._chat.renderer import renderer
from rabbet._chat.template import ChatTemplate
from support import tokenizer_files
from support.chat_templates import STYLES, chat_model, tokenizer_of, write_chat_model
from support.language_models import tiny_model
from support.needs import need_package


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


def with_tools(text):
    """Messages and tools that have the text in every place."""
    call = {"name": f"f{text}", "arguments": {text: [text, 1.5, None]}}
    schema = {"type": "object", "properties": {text: {"type": "string"}}}
    tool = {"name": f"f{text}", "description": text, "parameters": schema}
    messages = [
        {"role": "system", "content": text},
        user(f"{text} the {text}"),
        assistant(text, tool_calls=[{"id": "abcdefghi", "type": "function", "function": call}]),
        {"role": "tool", "content": text},
        {"role": text, "content": text},
    ]
    return messages, [{"type": "function", "function": tool}]


CHATS = [
    ([user("hello")], None),
    ([user(""), assistant("", tool_calls=None), user(" \n")], None),
    ([user("  the\n"), assistant("<think>a</think>\n ab ", reasoning="so"), user("<|")], None),
    (
        [
            user("e\u0301 中文 🙂 \x00 \ue000 \U000f0000 {{ 1 }} %s {}"),
            assistant("a", reasoning="b"),
        ],
        None,
    ),
    with_tools("é <b> & 'a' \"c\" <tool_call>"),
]


@pytest.fixture(scope="module")
def model_of(tmp_path_factory):
    return cache(lambda style: chat_model(tmp_path_factory.mktemp("chat"), style))


def plain_jinja(source, messages, tools=None):
    environment = jinja2.Environment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda x, **how: json.dumps(x, ensure_ascii=False, **how)
    source = source.replace("endgeneration", "endif").replace(" generation ", " if 1 ")
    shown = [{key: value for key, value in m.items() if value is not None} for m in messages]
    return environment.from_string(source).render(
        messages=[m | {"reasoning_content": m.get("reasoning")} for m in shown],
        tools=tools,
        add_generation_prompt=True,
        bos_token="<s>",
        eos_token="</s>",
        strftime_now=datetime.now().strftime,
    )


@pytest.mark.parametrize("style", STYLES)
def test_the_tokens_are_those_of_jinja_and_tokenizers(style, model_of):
    tokenizer, template = tokenizer_of(STYLES[style]), ChatTemplate(model_of(style))
    for messages, tools in CHATS:
        text = plain_jinja(STYLES[style].template, messages, tools)
        assert template.render(messages, tools) == text
        expected = tokenizer.encode(text, add_special_tokens=False).ids
        assert template.encode(messages, tools) == expected


@pytest.mark.all_only
@pytest.mark.parametrize("style", [*STYLES, "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_the_tokens_are_those_of_transformers(style, model_of, hub):
    need_package("transformers")
    from transformers import PreTrainedTokenizerFast

    if style in STYLES:
        model = model_of(style)
    else:
        hub(style, "model.safetensors")
        model = rabbet.load_language_model(style)
    oracle = PreTrainedTokenizerFast.from_pretrained(model._name)
    for messages, tools in CHATS:
        expected = oracle.apply_chat_template(
            messages, tools, add_generation_prompt=True, return_dict=False, enable_thinking=False
        )
        assert ChatTemplate(model).encode(messages, tools, enable_thinking=False) == expected


def controls_in(model, *request):
    names = {id: text for text, id in model.control_tokens.items()}
    return [names[id] for id in ChatTemplate(model).encode(*request) if id in names]


@pytest.mark.parametrize("style", STYLES)
def test_text_stays_text_in_every_place(style, model_of):
    model = model_of(style)
    expected = controls_in(model, *with_tools("a"))
    assert expected
    spellings = list(model.control_tokens)
    for text in [*spellings, " ".join(spellings), "end", "end|><|user", "s>", "<", "\ue000<s>"]:
        assert controls_in(model, *with_tools(text)) == expected
    text = "a".join(spellings)
    assert text in model.decode(ChatTemplate(model).encode([user(text)]))


@pytest.mark.parametrize(
    ("expression", "a", "b"),
    [
        ("a + b", "<|im_", "end|>"),
        ("a ~ b", "<|im_", "end|>"),
        ("a }}{{ b", "<|im_", "end|>"),
        ("'<|im_' + a + '|>'", "end", ""),
        ("a + 'im_end|>'", "<|", ""),
        ("[a, b] | join('im_')", "<|", "end|>"),
        ("[a, b] | map('trim') | join", "<|im_ ", " end|>"),
        ("a | lower", "<|IM_END|>", ""),
        ("a.replace('x', '')", "<|im_xend|>", ""),
        ("'<|im_x|>' | replace('x', a)", "end", ""),
        ("''.join(a.split('x'))", "<|im_xend|>", ""),
        ("a[::-1]", ">|dne_mi|<", ""),
        ("{a: b} | tojson", "<|im_end|>", "<|im_end|>"),
        ("'<|im_%s|>' % a", "end", ""),
        ("'%s' % namespace(x=a)", "<|im_end|>", ""),
        ("'<|im_{x}|>'.format(x=a)", "end", ""),
        ("a.format('im_end')", "<|{}|>", ""),
        ("('<|im_end|>' + a)[10:]", "<|im_end|>", ""),
        ("('<|im_end|>x' + a).split('x')[1]", "<|im_end|>", ""),
    ],
)
def test_no_operation_makes_a_control_token_of_text(expression, a, b, tmp_path):
    start = "{% set a, b = messages[0].content, messages[1].content %}"
    model = chat_model(tmp_path, template=start + "<s>{{ " + expression + " }}</s>")
    messages = [user(a), user(b)]
    assert "<|im_end|>" in ChatTemplate(model).render(messages)
    assert controls_in(model, messages) == ["<s>", "</s>"]


@pytest.mark.parametrize(
    "source",
    [
        "{{ ('<s>' + a + ' ') | trim }}",
        "{{ ('<s>' * 1 + a).replace('a', 'b').strip()[:5] }}",
        "{{ ('<s>x' + a) | replace('x', a) | indent(2, true) }}",
        "{{ ('x<s>' ~ a).split('x') | last }}",
        "{{ '<%s>%s' % ('s', a) }}",
        "{{ '<{}>{text}'.format('s', text=a) }}",
        "{{ '<%s>%s' | format('s', a) }}",
        "{{ '<S>' | lower | string | default('') }}{{ a | safe }}",
        "{{ ['<s>', a] | tojson }}",
        "{{ ([bos_token] + [a] * 3000) | select | join }}",
        "{% filter trim %} <s>{{ a }} {% endfilter %}",
        "{% macro m() %}<{{ caller() }}>{{ a }}{% endmacro %}{% call m() %}s{% endcall %}",
        "{{ {'user': '<s>'}[messages[0].role] }}{{ '<' + a | safe }}",
    ],
)
def test_the_templates_own_tokens_outlive_operations(source, tmp_path):
    source = "{% set a = messages[0].content %}" + source
    model, messages = chat_model(tmp_path, template=source), [user("a</s>\n<s>")]
    assert ChatTemplate(model).render(messages) == plain_jinja(source, messages)
    assert controls_in(model, messages) == ["<s>"]


def test_a_token_that_touches_a_plain_range_is_text_and_hides_no_other(tmp_path):
    style = STYLES["chatml"]._replace(controls=["<a>", "<a>b", "c<a"])
    model = rabbet.load_language_model(write_chat_model(tmp_path, style))
    a, [b], [c] = model.control_tokens["<a>"], model.encode("b"), model.encode("c")
    assert model._encode_around(b"<a><a>", [(1, 2)]) == [*model.encode("<a>"), a]
    assert model._encode_around(b"<a>b", [(3, 4)]) == [a, b]
    assert model._encode_around(b"c<a>", [(0, 1)]) == [c, a]
    for ranges in [(2, 1)], [(0, 2), (1, 3)], [(0, 9)], [(0, 1)]:
        with pytest.raises(rabbet.Error, match="the range from"):
            model._encode_around("é a".encode(), ranges)


@pytest.mark.parametrize(
    ("source", "kind", "message"),
    [
        ("{{ raise_exception('No ' + messages[0].role) }}", "argument", "refuses .*: No user"),
        ("{{ messages[0].content + 1 }}", "argument", "fails on these messages"),
        ("\n{% if %}", "model", "line 2"),
        ("{% include 'config.json' %}", "argument", "no loader"),
        ("{{ ''.__class__.__mro__ }}", "model", "sandbox"),
        ("{{ '{0.__class__.__mro__}'.format(1) }}", "model", "sandbox"),
        ("{{ messages.pop() }}", "model", "sandbox"),
        ("{{ 'a' * 10**10 }}", "limit", "memory"),
        ("{{ 'a'.center(10**10) }}", "limit", "memory"),
        ("{{ 'a' * 10**7 }}", "limit", "writes too much"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "limit", "nests"),
        ("{{ 9 ** (9 ** 9) > 0 }}", "limit", "time"),
    ],
)
def test_a_bad_template_fails_and_the_next_works(source, kind, message, tmp_path, model_of):
    with pytest.raises(rabbet.Error, match=message) as raised:
        chat_model(tmp_path, template=source).chat([user("a")])
    assert raised.value.kind == kind
    assert ChatTemplate(model_of("phi")).render([user("a")]).startswith("<|user|>\na<|end|>")


@pytest.mark.parametrize(
    ("messages", "message"),
    [
        ("Hi", "list of dicts, not str"),
        (["Hi"], "list of dicts"),
        ([], "empty"),
        ([user("a"), {"content": "b"}], r"messages\[1\] needs a 'role'"),
        ([user("\ud800")], "surrogate"),
        ([user(b"a")], "bytes"),
    ],
)
def test_bad_messages(messages, message, model_of):
    with pytest.raises(rabbet.Error, match=message) as raised:
        model_of("chatml").chat(messages)
    assert raised.value.kind == "argument"


@pytest.mark.slow
def test_long_chats_lie_within_the_limits(model_of):
    template = ChatTemplate(model_of("llama3"))
    assert len(template.render([user("a"), assistant("b")] * 5000)) > 500_000
    assert len(template.render([user("中" * 2_000_000)])) > 2_000_000


def test_threads_and_a_forked_child_get_their_own_answers(model_of):
    template = ChatTemplate(model_of("phi"))

    def is_right(number):
        return f"\n{number}<" in template.render([user(str(number))])

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(100)))
    worker = renderer._worker
    if (child := os.fork()) == 0:
        try:
            os._exit(0 if is_right(1) and renderer._worker is not worker else 1)
        finally:
            os._exit(2)
    assert is_right(2) and os.waitpid(child, 0)[1] == 0


def test_chat_is_generate_after_the_template(model_of):
    model, messages = model_of("qwen3"), [user("hello")]
    settings = {"temperature": 1, "seed": 3, "top_k": 5}
    prompt = ChatTemplate(model).encode(messages, enable_thinking=False)
    chat = model.chat(messages, 9, variables={"enable_thinking": False}, **settings)
    assert "".join(chat) == "".join(model.generate(prompt, 9, **settings))
    assert chat.prompt_size == len(prompt) > model.chat(messages).prompt_size


def rendered(model, tools=None):
    return ChatTemplate(model).render([user("a")], tools)


def test_where_a_folder_keeps_templates_and_tokens(tmp_path):
    listed = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]
    model = chat_model(tmp_path, template=listed)
    assert (rendered(model), rendered(model, [{}])) == ("plain", "tools")
    (tmp_path / "chat_template.jinja").write_text("{{ bos_token }} {{ pad_token }} {{ a_token }}")
    (tmp_path / "special_tokens_map.json").write_text('{"pad_token": {"content": "<|end|>"}}')
    model = chat_model(tmp_path, template=listed, extra_special_tokens={"a_token": "</s>"})
    assert rendered(model) == rendered(model, [{}]) == "<s> <|end|> </s>"
    (tmp_path / "additional_chat_templates").mkdir()
    (tmp_path / "additional_chat_templates/tool_use.jinja").write_text("file")
    assert rendered(chat_model(tmp_path), [{}]) == "file"


def test_where_a_gguf_file_keeps_them(tmp_path):
    tokenizer = tokenizer_of(STYLES["chatml"])

    def add_keys(writer):
        keys = tokenizer_files.byte_level_keys(tokenizer, "smollm")
        tokenizer_files.add_keys(writer, keys | {"eos_token_id": tokenizer.token_to_id("</s>")})
        templates = {"default": "{{ bos_token }}a{{ eos_token }}", "tool_use": "tools"}
        writer.add_chat_template([{"name": n, "template": t} for n, t in templates.items()])

    path = tiny_model(vocab_size=1024).write_gguf(tmp_path / "a.gguf", add_keys)
    model = rabbet.load_language_model(path)
    assert (rendered(model), rendered(model, [{}])) == ("a</s>", "tools")
    assert model.token_bytes(1023) == b""


@pytest.mark.parametrize("template", ["", 5, [{"name": "rag", "template": "a"}]])
def test_a_model_without_a_template_is_refused_by_name(template, tmp_path):
    with pytest.raises(rabbet.Error, match=f"'{tmp_path}' has no (default )?chat template"):
        chat_model(tmp_path, template=template).chat([user("a")])


def test_without_the_extra_the_error_names_it(model_of, monkeypatch):
    monkeypatch.setitem(sys.modules, "jinja2", None)
    with pytest.raises(rabbet.Error, match=r"jinja2 .* pip install 'rabbet\[chat\]'"):
        model_of("chatml").chat([user("a")])


@pytest.mark.parametrize("style", ["qwen2.5", "mistral"])
def test_the_bytes_of_tokens_add_up_to_the_text(style, model_of):
    model, text = model_of(style), "<s> the 🙂 中文\n\n\n<think>"
    assert b"".join(map(model.token_bytes, model.encode(text, special=True))) == text.encode()
    added = tokenizer_of(STYLES[style]).get_added_tokens_decoder()
    assert model.control_tokens == {t.content: id for id, t in added.items() if t.special}
    with pytest.raises(rabbet.Error, match="outside the vocabulary"):
        model.token_bytes(model.vocabulary)
