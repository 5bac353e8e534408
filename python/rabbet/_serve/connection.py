"""uvicorn's HTTP connection, with time limits for a client that stalls."""

import asyncio

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

from rabbet._serve import limits


class Connection(H11Protocol):
    _deadline: asyncio.TimerHandle | None = None  # For the request that is arriving.
    _reminder: asyncio.TimerHandle | None = None  # To see whether the client still reads.

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._time_request()

    def handle_events(self) -> None:
        super().handle_events()
        self._time_request()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._time_reader(None)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._reminder:
            self._reminder.cancel()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        for timer in filter(None, (self._deadline, self._reminder)):
            timer.cancel()

    def _time_request(self) -> None:
        is_kept_alive = self.timeout_keep_alive_task is not None  # That has its own limit.
        is_arriving = self.conn.their_state in (h11.IDLE, h11.SEND_BODY) and not is_kept_alive
        if is_arriving and not self._deadline:
            self._deadline = self.loop.call_later(limits.PATIENCE_SECONDS, self.transport.close)
        elif self._deadline and not is_arriving:
            self._deadline.cancel()
            self._deadline = None

    def _time_reader(self, unsent_before: int | None) -> None:
        unsent = self.transport.get_write_buffer_size()
        if unsent == unsent_before:
            self.transport.abort()
        else:
            self._reminder = self.loop.call_later(
                limits.PATIENCE_SECONDS, self._time_reader, unsent
            )
