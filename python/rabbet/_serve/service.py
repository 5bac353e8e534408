"""Takes a request's body to the model, with all that can take long off the event loop."""

import asyncio
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any, TypeVar

from rabbet._encoder import Encoder, is_encoder
from rabbet._hub import local_path
from rabbet._language import LanguageModel, load_language_model
from rabbet._serve import encoders
from rabbet._serve.answer import Answer
from rabbet._serve.chat import ChatReader
from rabbet._serve.completions import read_completion
from rabbet._serve.driver import Driver, Job, News
from rabbet._serve.errors import ApiError
from rabbet._serve.fields import Field
from rabbet._serve.reply import Reply, to_json

_CHAT, _COMPLETIONS = "/v1/chat/completions", "/v1/completions"
_EMBEDDINGS, _RERANK = "/v1/embeddings", "/v1/rerank"
PATHS = (_CHAT, _COMPLETIONS, _EMBEDDINGS, _RERANK)

# llguidance follows a schema's references by recursion. This holds the longest chain in the limits.
_STACK_BYTES = 128 << 20
_MOST_LOGPROBS_ON_LOOP = 64

_T = TypeVar("_T")


class Service(ABC):
    def __init__(self, what: str, *paths: str) -> None:
        self._what, self._paths = what, paths
        self._workers = ThreadPoolExecutor(2, "worker")

    async def answer(self, path: str, body: bytearray, name: str, reply: Reply) -> None:
        if path not in self._paths:
            raise ApiError(
                f"{name} is {self._what}, which answers {' and '.join(self._paths)}, not {path}",
                "model",
                code="model_not_supported",
            )
        await self._answer(path, body, name, reply)

    def close(self) -> None:
        self._workers.shutdown(cancel_futures=True)

    @abstractmethod
    async def _answer(self, path: str, body: bytearray, name: str, reply: Reply) -> None: ...


def open_service(model: str, parallel: int, options: dict[str, Any]) -> Service:
    path = local_path(model)
    threading.stack_size(_STACK_BYTES)
    if is_encoder(path):
        shared = {key: value for key, value in options.items() if key not in ("context", "cache")}
        return _Encoding(Encoder(path, **shared))
    return _Generating(load_language_model(path, **options), parallel)


class _Generating(Service):
    def __init__(self, lm: LanguageModel, parallel: int) -> None:
        super().__init__("a language model", _CHAT, _COMPLETIONS)
        self._lm = lm
        self._chat = ChatReader(lm)
        self._compilers = ThreadPoolExecutor(2, "compiler")
        self._driver = Driver(lm, parallel)

    def close(self) -> None:
        self._driver.close()
        self._compilers.shutdown(cancel_futures=True)
        super().close()

    async def _answer(self, path: str, body: bytearray, name: str, reply: Reply) -> None:
        answer = await _on(self._workers, self._read, path, body, name)
        order = answer.order
        if order.compile:
            order.constraint = await _on(self._compilers, order.compile)
        job = Job(order)
        self._driver.submit(job)
        try:
            await (self._stream if order.stream else self._gather)(job, answer, reply)
        finally:
            self._driver.withdraw(job)

    def _read(self, path: str, body: bytearray, name: str) -> Answer:
        if path == _CHAT:
            return self._chat.read(_parse(body), name)
        return read_completion(_parse(body), self._lm, name)

    async def _gather(self, job: Job, answer: Answer, reply: Reply) -> None:
        news: list[News] = []
        while not job.is_finished:
            news += await job.news()
        await reply.whole(await self._word(answer.whole, news))

    async def _stream(self, job: Job, answer: Answer, reply: Reply) -> None:
        while not job.is_finished:
            news = await job.news()
            events = await self._word(answer.events, news, job.is_finished)
            await reply.stream(events, is_last=job.is_finished)

    async def _word(self, word: Callable[..., bytes], news: list[News], *rest: Any) -> bytes:
        if sum(len(each.logprobs) for each in news) > _MOST_LOGPROBS_ON_LOOP:
            return await _on(self._workers, word, news, *rest)
        return word(news, *rest)


class _Encoding(Service):
    def __init__(self, encoder: Encoder) -> None:
        if encoder.kind == "embedding":
            super().__init__("an embedding model", _EMBEDDINGS)
        else:
            super().__init__("a cross-encoder", _RERANK)
        self._encoder = encoder

    async def _answer(self, path: str, body: bytearray, name: str, reply: Reply) -> None:
        handler = encoders.embeddings if path == _EMBEDDINGS else encoders.rerank
        is_gone = threading.Event()

        def check() -> None:
            if is_gone.is_set():
                raise CancelledError

        def work() -> bytes:
            return to_json({**handler(self._encoder, _parse(body), check), "model": name})

        try:
            await reply.whole(await _on(self._workers, work))
        finally:
            is_gone.set()


def _parse(text: bytearray) -> Field:
    body = Field.parse(text)
    body.get("model", "").text()  # Programs often send a fixed name, so each means this model.
    return body


async def _on(pool: ThreadPoolExecutor, work: Callable[..., _T], *arguments: Any) -> _T:
    return await asyncio.get_running_loop().run_in_executor(pool, work, *arguments)
