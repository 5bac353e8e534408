"""`response_format`, on a model with random weights, checked by the jsonschema package."""

import json
from typing import Literal

import jsonschema
import openai
import pydantic
import pytest
from rabbet._serve import limits
from rabbet._serve.errors import ApiError
from rabbet._serve.fields import Field
from rabbet._serve.grammars import Grammars
from support.served_models import STOP, byte_tokenizer, template, write_babbler
from support.servers import serving

HI = [{"role": "user", "content": "Hi"}]
# A nudge toward the ends of strings, numbers, lists and objects.
CLOSING = {byte_tokenizer().token_to_id(sign): 4 for sign in '"]},'}
SHORT = {"type": "string", "maxLength": 5}


def record(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


SCHEMAS = {
    "record": record(name=SHORT, age={"type": "integer", "minimum": 0, "maximum": 120}),
    "optional": {"type": "object", "properties": {"a": {"type": "boolean"}}},
    "list": {"type": "array", "items": SHORT, "minItems": 2, "maxItems": 4, "uniqueItems": False},
    "number": {"type": "number", "exclusiveMinimum": -1.5, "maximum": 2},
    "wide": {"type": "integer", "minimum": -(2**63), "maximum": 2**64, "default": 10**30},
    "multiple": {"type": "integer", "multipleOf": 7, "minimum": 1, "maximum": 999},
    "pattern": {"type": "string", "pattern": r"^[A-C]{2}-\d{3}$"},
    "date": {"type": "string", "format": "date"},
    "constants": {"enum": ["<|end|>", 'é"\n😀', None, [1, {"a": 2}]]},
    "keywords as names": record(const={"maximum": 2**63, "type": "null"}, default=SHORT),
    "union": {"anyOf": [record(a=SHORT), record(b={"type": ["null", "boolean"]})]},
    "tree": record(kids={"type": "array", "items": {"$ref": "#"}, "maxItems": 1}),
    "map": {
        "type": "object",
        "additionalProperties": SHORT,
        "minProperties": 1,
        "propertyNames": {"type": "string"},
    },
}


def format_of(schema):
    return {"type": "json_schema", "json_schema": {"name": "s", "schema": schema, "strict": True}}


def assert_fit(answer, schema):
    ended = [each.message.content for each in answer.choices if each.finish_reason == "stop"]
    assert len(ended) > len(answer.choices) // 2
    for text in ended:
        jsonschema.validate(json.loads(text), schema)


@pytest.mark.parametrize("name", SCHEMAS)
def test_every_answer_fits(chat, name):
    settings = {"temperature": 1.5, "seed": 1, "n": 16, "max_tokens": 400, "logit_bias": CLOSING}
    assert_fit(chat(response_format=format_of(SCHEMAS[name]), **settings), SCHEMAS[name])


def test_any_object(chat):
    settings = {"temperature": 1, "seed": 1, "n": 8, "max_tokens": 600, "logit_bias": CLOSING}
    assert_fit(chat(response_format={"type": "json_object"}, **settings), {"type": "object"})


@pytest.mark.parametrize("token", ["Ġ", "Ċ", "ĉ", "<|end|>", "<|turn|>"])
@pytest.mark.parametrize("bias", [-100, 100])
def test_no_bias_leads_out_of_the_schema(chat, token, bias):
    biases = {byte_tokenizer().token_to_id(token): bias}
    schema = SCHEMAS["record"]
    assert_fit(chat(response_format=format_of(schema), max_tokens=400, logit_bias=biases), schema)


def test_max_tokens_cuts_it(chat):
    choice = chat(response_format=format_of(SCHEMAS["record"]), max_tokens=3).choices[0]
    assert (choice.finish_reason, choice.message.content[0]) == ("length", "{")


def test_the_clients_own_parsing_with_a_tokenizer_that_adds_spaces(scripted):
    class Pet(pydantic.BaseModel):
        kind: Literal["a cat", "dog"]
        tame: bool

    class Owner(pydantic.BaseModel):
        pet: Pet

    settings = {"model": "", "messages": HI, "response_format": Owner, "seed": 1}
    whole = scripted.client.chat.completions.parse(**settings).choices[0].message.parsed
    with scripted.client.chat.completions.stream(**settings) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == whole
    assert isinstance(whole, Owner)


def test_forced_text_that_the_tokenizer_would_change(scripted):
    schema = {"const": "a ▁b </s>"}  # It reads the mark as a space.
    answer = scripted.client.chat.completions.create(
        model="", messages=HI, response_format=format_of(schema)
    )
    assert_fit(answer, schema)


def test_a_model_without_a_stop_token(tmp_path):
    folder = write_babbler(tmp_path, template("", ""), eos_token_id=None)
    schema = SCHEMAS["record"]
    with serving(folder, "--threads", 1) as server:
        answer = server.client.chat.completions.create(
            model="", messages=HI, response_format=format_of(schema), logit_bias={STOP: 100}
        )
    assert_fit(answer, schema)


def test_masks_may_take_only_so_much_of_the_others_time(lm, monkeypatch):
    monkeypatch.setattr(limits, "MASK_SECONDS", 0)
    monkeypatch.setattr(limits, "MASK_SECONDS_PER_TOKEN", 0)
    allowed = Grammars(lm).compile(Field({"type": "string"}), None)
    with pytest.raises(ApiError, match="too much time"):
        list(lm.generate("a", allowed=allowed))


def chain(length, link):
    links = {str(i): link({"$ref": f"#/$defs/{i + 1}"}) for i in range(length)}
    return {"$ref": "#/$defs/0", "$defs": links | {str(length): {"type": "null"}}}


def nested(schema):
    for _ in range(50):
        schema = {"items": schema}
    return schema


REFUSED = {
    "uniqueItems": {"type": "array", "uniqueItems": True},
    "not": {"not": {"type": "null"}},
    "oneOf": {"oneOf": [{"type": "integer"}, {"type": "number"}]},
    "format": {"type": "string", "format": "colour"},
    "look-around": {"type": "string", "pattern": "(?=a)"},
    "minProperties": {"type": "object", "minProperties": 2},
    "x-guidance": {"not": {}, "x-guidance": {"lenient": True}},
    "const holds": {"const": 2**53 + 1},
    "minimum is beyond": {"minimum": 10**30},
    "Unsatisfiable": {"type": "integer", "minimum": 3, "maximum": 2},
    "does not exist": {"$ref": "#/$defs/absent"},
    "cannot be enforced": {"$ref": "#"},
    "too large": {
        "allOf": [{"anyOf": [{"required": [f"{c}{i}"]} for c in "ab"]} for i in range(30)]
    },
    "patternProperties": {"patternProperties": {f"^a{i}$": {} for i in range(33)}},
    "characters": {"const": "a" * 300_000},
    "objects": {"anyOf": [{}] * 10_000},
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_enforced_is_refused(chat, cause):
    with pytest.raises(openai.BadRequestError, match=cause) as caught:
        chat(response_format=format_of(REFUSED[cause]), stream=True)
    assert caught.value.param.startswith("response_format")


@pytest.mark.parametrize("schema", [chain(7000, lambda ref: ref), chain(190, nested)])
def test_the_longest_chains_of_references_leave_the_server_alive(server, schema):
    body = {"messages": HI, "max_tokens": 4, "response_format": format_of(schema)}
    response = server.post("/v1/chat/completions", body)
    assert response.status == 200 or "cannot be enforced" in response.error["message"]
