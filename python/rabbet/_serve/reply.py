"""Writes a response: one JSON value, or a stream of server-sent events."""

import json
from typing import Any

from starlette.types import Send

from rabbet._serve.errors import ApiError

# In ASCII, no character of a text can pass for the end of an event's line.
_ENCODER = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False)
_ERROR_HEADERS = {401: [(b"www-authenticate", b"Bearer")], 429: [(b"retry-after", b"1")]}


def to_json(value: dict[str, Any]) -> bytes:
    return _ENCODER.encode(value).encode()


def to_events(values: list[dict[str, Any]]) -> bytes:
    return b"".join(b"data: %b\n\n" % to_json(value) for value in values)


class Reply:
    def __init__(self, send: Send) -> None:
        self._send = send
        self._has_begun = False

    async def whole(self, body: bytes) -> None:
        await self._whole(body, 200, [])

    async def stream(self, events: bytes, *, is_last: bool) -> None:
        if not self._has_begun:
            kind = (b"content-type", b"text/event-stream; charset=utf-8")
            await self._begin(200, [kind, (b"cache-control", b"no-store")])
        await self._write(events + b"data: [DONE]\n\n" if is_last else events, is_last)

    async def fail(self, error: ApiError) -> None:
        """Once a stream has begun, the error is its last event."""
        if self._has_begun:
            await self._write(to_events([error.body()]), True)
        else:
            headers = _ERROR_HEADERS.get(error.status, [])
            await self._whole(to_json(error.body()), error.status, headers)

    async def _whole(self, body: bytes, status: int, headers: list[tuple[bytes, bytes]]) -> None:
        kind, length = (
            (b"content-type", b"application/json"),
            (b"content-length", b"%d" % len(body)),
        )
        await self._begin(status, [kind, length, *headers])
        await self._write(body, True)

    async def _begin(self, status: int, headers: list[tuple[bytes, bytes]]) -> None:
        self._has_begun = True
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def _write(self, body: bytes, is_last: bool) -> None:
        await self._send({"type": "http.response.body", "body": body, "more_body": not is_last})
