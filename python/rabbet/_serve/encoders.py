"""/v1/embeddings in OpenAI's form, and /v1/rerank in that of Jina, Cohere and llama.cpp."""

import base64
from collections.abc import Callable
from typing import Any

import numpy as np

from rabbet._encoder.encoder import Encoder, TooLong
from rabbet._encoder.pooling import Floats, unit
from rabbet._encoder.tokens import Tokens
from rabbet._serve.errors import ApiError
from rabbet._serve.fields import Field

MOST_INPUTS = 2048
MOST_DOCUMENTS = 10_000


def embeddings(encoder: Encoder, body: Field, check: Callable[[], None]) -> dict[str, Any]:
    inputs = _inputs(body["input"])
    form = body.get("encoding_format", "float").one_of("float", "base64")
    dimensions = body.get("dimensions", encoder.dimensions).whole(1, encoder.dimensions)
    truncate = _truncates(body)
    body.ignore("user")
    body.finish()

    try:
        if isinstance(inputs[0].value, list):
            texts = [_ids(encoder, field, i, truncate) for i, field in enumerate(inputs)]
        else:
            texts = encoder.read([_filled(field) for field in inputs], truncate, check)
    except TooLong as error:
        raise _too_long(inputs[error.index or 0], error) from None
    for field, text in zip(inputs, texts, strict=True):
        if not len(text.ids):
            raise field.error("has no tokens")
    vectors = encoder.run(texts, check)
    if dimensions < encoder.dimensions:
        vectors = unit(vectors[:, :dimensions])
    data = [
        {"object": "embedding", "index": index, "embedding": _spelled(vector, form)}
        for index, vector in enumerate(vectors)
    ]
    return {"object": "list", "data": data, "usage": _usage(texts)}


def rerank(encoder: Encoder, body: Field, check: Callable[[], None]) -> dict[str, Any]:
    query = _filled(body["query"])
    fields = body["documents"].items(1, MOST_DOCUMENTS)
    documents = [_document(field) for field in fields]
    top = body.get("top_n", len(documents)).whole(1)
    with_documents = body.get("return_documents", False).flag()
    truncate = _truncates(body)
    body.ignore("user")
    body.finish()

    try:
        pairs = encoder.read_pairs(query, documents, truncate, check)
    except TooLong as error:
        field = body["query"] if error.index is None else fields[error.index]
        raise _too_long(field, error) from None
    scores = encoder.run(pairs, check)[:, 0]
    results: list[dict[str, Any]] = []
    for index in np.argsort(-scores, kind="stable").tolist()[:top]:
        results.append({"index": index, "relevance_score": float(scores[index])})
        if with_documents:
            results[-1]["document"] = {"text": documents[index]}
    return {"object": "list", "results": results, "usage": _usage(pairs)}


def _inputs(field: Field) -> list[Field]:
    """Each is a string, or each is a list of ids."""
    value = field.value
    if isinstance(value, str) or (isinstance(value, list) and value and type(value[0]) is int):
        return [field]
    if not isinstance(value, list):
        raise field.error("must be a string, or a list of strings, of token ids or of lists of ids")
    return field.items(1, MOST_INPUTS)


def _filled(field: Field) -> str:
    if not field.text():
        raise field.error("must not be empty")
    return field.text()


def _ids(encoder: Encoder, field: Field, index: int, truncate: bool) -> Tokens:
    """They are taken as they are."""
    if not isinstance(field.value, list):
        raise field.error("must be a list of token ids, as the first input is")
    if not truncate:
        encoder.expect_room(len(field.value), index)
    ids = field.value[: encoder.most_tokens]
    for i, token in enumerate(ids):
        if type(token) is not int or not 0 <= token < encoder.vocabulary:
            Field(token, f"{field.path}[{i}]").whole(0, encoder.vocabulary - 1)
    return Tokens(np.array(ids, np.int32), np.zeros(len(ids), np.int32))


def _document(field: Field) -> str:
    if not isinstance(field.value, dict):
        return field.text()
    text = field["text"].text()
    field.finish()
    return text


def _truncates(body: Field) -> bool:
    """Ollama's name for it, or Jina's."""
    return body.get("truncate", False).flag() | body.get("truncation", False).flag()


def _too_long(field: Field, error: TooLong) -> ApiError:
    return field.error(f'{error}; shorten it, or set "truncate": true', "context_length_exceeded")


def _spelled(vector: Floats, form: str) -> Any:
    if form == "float":
        return vector.tolist()
    return base64.b64encode(vector.astype("<f4").tobytes()).decode()


def _usage(texts: list[Tokens]) -> dict[str, int]:
    count = sum(len(text.ids) for text in texts)
    return {"prompt_tokens": count, "total_tokens": count}
