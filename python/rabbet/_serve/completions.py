"""/v1/completions: the request, and the form of its answer."""

import codecs
from typing import Any

from rabbet._language import LanguageModel
from rabbet._serve import limits
from rabbet._serve.answer import Answer, finite
from rabbet._serve.driver import News
from rabbet._serve.fields import Field
from rabbet._serve.order import Order, check_characters, check_tokens, read_order

_Decoder = codecs.getincrementaldecoder("utf-8")


def read_completion(body: Field, lm: LanguageModel, name: str) -> Answer:
    order = read_order(body, lm)
    order.max_tokens = body.get("max_tokens", 16).whole(0)
    if logprobs := body.get("logprobs"):
        order.settings["logprobs"] = logprobs.whole(0, limits.ALTERNATIVES)
    echo = body.get("echo", False)
    if echo.flag() and logprobs:
        raise echo.error("is not supported together with logprobs", "unsupported_parameter")
    body.neutral("best_of", order.n)
    body.neutral("suffix", "")
    prompt = body["prompt"]
    body.finish()

    is_one = not isinstance(prompt.value, list) or _begins_with_id(prompt.value)
    items = [prompt] if is_one else prompt.items(1, limits.CHOICES)
    if len(items) * order.n > limits.CHOICES:
        raise body["n"].error(f"times the number of prompts must be at most {limits.CHOICES}")
    order.prompts = [_read_prompt(item, lm) for item in items]
    texts = [
        each.value if isinstance(each.value, str) else lm.decode(ids)
        for each, ids in zip(items, order.prompts, strict=True)
    ]
    return _Completion(order, lm, name, texts, echo.flag())


def _begins_with_id(items: list[Any]) -> bool:
    return bool(items) and not isinstance(items[0], str | list)


def _read_prompt(prompt: Field, lm: LanguageModel) -> list[int]:
    if isinstance(prompt.value, list):
        check_tokens(prompt, len(prompt.value), lm.context)
        return [item.whole(0, lm.vocabulary - 1) for item in prompt.items(1, lm.context)]
    check_characters(prompt, len(prompt.text()), lm.context)
    ids = lm._encode_prompt(prompt.text().encode())
    check_tokens(prompt, len(ids), lm.context)
    return ids


class _Completion(Answer):
    ID_PREFIX = "cmpl"
    OBJECT = CHUNK_OBJECT = "text_completion"

    def __init__(
        self, order: Order, lm: LanguageModel, name: str, prompts: list[str], echo: bool
    ) -> None:
        super().__init__(order, name)
        self._lm = lm
        texts = [text for text in prompts for _ in range(order.n)]
        self._echoes = dict(enumerate(texts)) if echo else {}
        self._offsets = [len(text) for text in texts]  # As at OpenAI, they count the prompt.
        self._decoders = [_Decoder("replace") for _ in texts]

    def _choice(self, news: News) -> dict[str, Any]:
        return {
            "index": news.index,
            "text": self._echoes.pop(news.index, "") + news.text,
            "logprobs": self._logprobs(news) if self.order.has_logprobs else None,
            "finish_reason": news.finish_reason,
        }

    def _chunks(self, news: News) -> list[dict[str, Any]]:
        return [self._choice(news)]

    def _logprobs(self, news: News) -> dict[str, Any]:
        offsets = []
        for token, _, _ in news.logprobs:
            offsets.append(self._offsets[news.index])
            text = self._decoders[news.index].decode(self._lm.token_bytes(token))
            self._offsets[news.index] += len(text)
        return {
            "tokens": [self._spelled(token) for token, _, _ in news.logprobs],
            "token_logprobs": [finite(logprob) for _, logprob, _ in news.logprobs],
            "top_logprobs": [
                self._by_spelling(others, token, logprob)
                for token, logprob, others in news.logprobs
            ],
            "text_offset": offsets,
        }

    def _by_spelling(
        self, others: list[tuple[int, float]], token: int, logprob: float
    ) -> dict[str, float]:
        """The chosen token is always among them. Of two that read alike, the likelier stays."""
        top: dict[str, float] = {}
        for each, value in (*others, (token, logprob)):
            top.setdefault(self._spelled(each), finite(value))
        return top

    def _spelled(self, token: int) -> str:
        data = self._lm.token_bytes(token)
        try:
            return data.decode()
        except UnicodeDecodeError:
            return "bytes:" + "".join(f"\\x{byte:02x}" for byte in data)
