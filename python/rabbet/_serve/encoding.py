"""The service of an encoder."""

import threading
from concurrent.futures import CancelledError

from rabbet._encoder import Encoder
from rabbet._serve import encoders
from rabbet._serve.reply import Reply, to_json
from rabbet._serve.service import EMBEDDINGS, RERANK, Service, parse_body, run_on


class Encoding(Service):
    def __init__(self, encoder: Encoder) -> None:
        if encoder.kind == "embedding":
            super().__init__("an embedding model", EMBEDDINGS)
        else:
            super().__init__("a cross-encoder", RERANK)
        self._encoder = encoder

    async def _answer(self, path: str, body: bytearray, name: str, reply: Reply) -> None:
        handler = encoders.embeddings if path == EMBEDDINGS else encoders.rerank
        is_gone = threading.Event()

        def check() -> None:
            if is_gone.is_set():
                raise CancelledError

        def work() -> bytes:
            return to_json({**handler(self._encoder, parse_body(body), check), "model": name})

        try:
            await reply.whole(await run_on(self._workers, work))
        finally:
            is_gone.set()
