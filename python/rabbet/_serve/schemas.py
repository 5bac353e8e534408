"""Keeps from llguidance the JSON schemas that it would take, but not enforce or not survive.

The keywords that it does not know how to enforce, it refuses itself.
"""

import json
from typing import Any

from rabbet._serve import limits
from rabbet._serve.fields import Field

_EXACT = 2**53  # It holds numbers as doubles.
_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_NOTES = ("default", "examples", "description", "title")
_UPPER, _LOWER = ("maximum", "exclusiveMaximum"), ("minimum", "exclusiveMinimum")
_NO_RULES: dict[str, list[Any]] = {
    "uniqueItems": [False],
    "propertyNames": [True, {}, {"type": "string"}],
}


def enforceable(schema: Field) -> dict[str, Any]:
    """A schema whose every value fits the given one."""
    if len(json.dumps(schema.object(), ensure_ascii=False)) > limits.SCHEMA_CHARACTERS:
        raise schema.error(f"is longer than {limits.SCHEMA_CHARACTERS} characters")
    if "x-guidance" in schema.object():
        raise schema.error("x-guidance is not supported")
    objects = [each for each in _values(schema.value) if isinstance(each, dict)]
    if len(objects) > limits.SCHEMA_OBJECTS:
        raise schema.error(f"holds more than {limits.SCHEMA_OBJECTS} objects")
    patterns = [each.get("patternProperties") for each in objects]
    if sum(len(each) for each in patterns if isinstance(each, dict)) > limits.PATTERN_PROPERTIES:
        raise schema.error(f"has more than {limits.PATTERN_PROPERTIES} patternProperties")
    try:
        return _schema(schema.object())
    except ValueError as error:
        raise schema.error(str(error)) from None


def _values(value: Any) -> list[Any]:
    """It and all within it."""
    values = [value]
    for each in values:
        if isinstance(each, dict | list):
            values += each.values() if isinstance(each, dict) else each
    return values


def _schema(schema: dict[str, Any]) -> dict[str, Any]:
    _check_property_count(schema)
    return {
        key: _keyword(key, value)
        for key, value in schema.items()
        if value not in _NO_RULES.get(key, [])
    }


def _keyword(key: str, value: Any) -> Any:
    if key in _NOTES:
        return None if any(map(_is_inexact, _values(value))) else value
    if key in _BY_NAME and isinstance(value, dict):
        return {name: _keyword("", each) for name, each in value.items()}
    if key in ("const", "enum"):
        if any(map(_is_inexact, _values(value))):
            raise ValueError(f"{key} holds a number beyond 2^53, which cannot be enforced")
        return value
    if isinstance(value, dict):
        return _schema(value)
    if isinstance(value, list):
        return [_keyword("", each) for each in value]
    if not _is_inexact(value):
        return value
    # Such as the bounds of a 64-bit type. Narrower ones do as well.
    if key in (_UPPER if value > 0 else _LOWER):
        return _EXACT - 1 if value > 0 else 1 - _EXACT
    raise ValueError(f"{key or 'a value'} is beyond 2^53, which cannot be enforced")


def _is_inexact(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) > _EXACT


def _check_property_count(schema: dict[str, Any]) -> None:
    """A grammar cannot keep a free key from coming twice, which would count as two."""
    least, required = schema.get("minProperties"), schema.get("required")
    certain = len(set(map(str, required))) if isinstance(required, list) else 0
    is_open = schema.get("additionalProperties") is not False or "patternProperties" in schema
    if isinstance(least, int | float) and is_open and least > certain + 1:
        raise ValueError("minProperties cannot be enforced for properties that have no fixed names")
