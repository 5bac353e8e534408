"""The service of a language model."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from rabbet._language import LanguageModel
from rabbet._serve.answer import Answer
from rabbet._serve.chat import ChatReader
from rabbet._serve.completions import read_completion
from rabbet._serve.driver import Driver, Job, News
from rabbet._serve.reply import Reply
from rabbet._serve.service import CHAT, COMPLETIONS, Service, parse_body, run_on

# llguidance follows a schema's references by recursion. This holds the longest chain in the limits.
_STACK_BYTES = 128 << 20
_MOST_LOGPROBS_ON_LOOP = 64


class Generating(Service):
    def __init__(self, lm: LanguageModel, parallel: int, rehearse: bool) -> None:
        super().__init__("a language model", CHAT, COMPLETIONS)
        threading.stack_size(_STACK_BYTES)
        self._lm = lm
        self._chat = ChatReader(lm)
        self._compilers = ThreadPoolExecutor(2, "compiler")
        self._driver = Driver(lm, parallel, rehearse)

    def close(self) -> None:
        self._driver.close()
        self._compilers.shutdown(cancel_futures=True)
        super().close()

    async def _answer(self, path: str, body: bytearray, name: str, reply: Reply) -> None:
        answer = await run_on(self._workers, self._read, path, body, name)
        order = answer.order
        if order.compile:
            order.constraint = await run_on(self._compilers, order.compile)
        job = Job(order)
        self._driver.submit(job)
        try:
            await (self._stream if order.stream else self._gather)(job, answer, reply)
        finally:
            self._driver.withdraw(job)

    def _read(self, path: str, body: bytearray, name: str) -> Answer:
        if path == CHAT:
            return self._chat.read(parse_body(body), name)
        return read_completion(parse_body(body), self._lm, name)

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
            return await run_on(self._workers, word, news, *rest)
        return word(news, *rest)
