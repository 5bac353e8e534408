"""Takes a request's body to the model, with all that can take long off the event loop."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from rabbet._serve.errors import ApiError
from rabbet._serve.fields import Field
from rabbet._serve.reply import Reply

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
EMBEDDINGS, RERANK = "/v1/embeddings", "/v1/rerank"
PATHS = (CHAT, COMPLETIONS, EMBEDDINGS, RERANK)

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


def parse_body(text: bytearray) -> Field:
    body = Field.parse(text)
    body.get("model", "").text()  # Programs often send a fixed name, so each means this model.
    return body


async def run_on(pool: ThreadPoolExecutor, work: Callable[..., _T], *arguments: Any) -> _T:
    return await asyncio.get_running_loop().run_in_executor(pool, work, *arguments)
