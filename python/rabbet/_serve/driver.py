"""The one thread that runs the batch, and the jobs through which the event loop hears of it."""

from __future__ import annotations

import asyncio
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field

from rabbet._generation import Batch, Generation
from rabbet._language import LanguageModel
from rabbet._serve.constraint import Complete
from rabbet._serve.errors import ApiError, as_api_error
from rabbet._serve.order import Order

# Python sees a text once in this time, however many tokens have come.
_SLICE_SECONDS = 0.01
# Between a stream's events: so long for each running answer, up to a limit. Clients on this machine
# that each parsed every token would take the cores from the model.
_EVENT_SECONDS, _LONGEST_SILENCE = 0.008, 0.05
_LONGEST_PASS = 2048  # Tokens.

Logprob = tuple[int, float, list[tuple[int, float]]]


@dataclass(slots=True)
class News:
    """What has come of one choice. The counts are there once it has a `finish_reason`."""

    index: int
    text: str = ""
    logprobs: list[Logprob] = field(default_factory=list)
    finish_reason: str | None = None
    size: int = 0
    cached_size: int = 0


class Job:
    """An order on its way. The driver never waits for whoever reads its news."""

    def __init__(self, order: Order) -> None:
        self.order = order
        self.unstarted = deque(range(order.size))
        self.unread: deque[News] = deque()
        self.failure: ApiError | None = None
        self.is_withdrawn = False
        self.has_news = asyncio.Event()
        self.loop = asyncio.get_running_loop()
        self._unfinished = order.size

    @property
    def is_finished(self) -> bool:
        return not self._unfinished

    async def news(self) -> list[News]:
        """All since the last call, as one for each choice that has any."""
        while not self.unread:
            if self.failure:
                raise self.failure
            await self.has_news.wait()
            self.has_news.clear()
        by_choice: dict[int, list[News]] = {}
        for _ in range(len(self.unread)):
            each = self.unread.popleft()
            by_choice.setdefault(each.index, []).append(each)
            self._unfinished -= each.finish_reason is not None
        return [_joined(parts) for parts in by_choice.values()]


def _joined(parts: list[News]) -> News:
    last = parts[-1]
    last.text = "".join(part.text for part in parts)
    last.logprobs = [logprob for part in parts for logprob in part.logprobs]
    return last


@dataclass(slots=True)
class _Running:
    job: Job
    index: int
    generation: Generation
    unsent: list[News] = field(default_factory=list)
    logprob_count: int = 0
    has_spoken: bool = False


class Driver:
    def __init__(self, lm: LanguageModel, parallel: int, rehearse: bool = False) -> None:
        self._batch = lm.batch(parallel)
        # This reads the weights, and shows now what would fail every request.
        list(self._batch.generate(lm.encode("~")[-1:] or [0], max_tokens=1))
        if rehearse:
            _rehearse(lm, self._batch)
        self._waiting: deque[Job] = deque()
        self._running: list[_Running] = []
        self._last_events = 0.0
        self._is_closed = False
        self._changed = threading.Condition()  # For `_waiting` and `_is_closed`.
        self._thread = threading.Thread(target=self._run, name="driver", daemon=True)
        self._thread.start()

    def submit(self, job: Job) -> None:
        with self._changed:
            self._waiting.append(job)
            self._changed.notify()

    def withdraw(self, job: Job) -> None:
        """Frees its places. A pass that only it is in ends early."""
        with self._changed:
            job.is_withdrawn = True
            if job in self._waiting:
                self._waiting.remove(job)
        for each in self._running:
            if each.job is job:
                each.generation.cancel()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._thread.join()

    def _run(self) -> None:
        while self._wait_for_work():
            self._drop_withdrawn()
            self._start_waiting()
            self._advance()

    def _wait_for_work(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._running or self._is_closed)
            return not self._is_closed

    def _drop_withdrawn(self) -> None:
        for each in [each for each in self._running if each.job.is_withdrawn]:
            self._drop(each)

    def _drop(self, running: _Running) -> None:
        running.generation.cancel()
        self._running = [each for each in self._running if each is not running]

    def _start_waiting(self) -> None:
        while self._batch.free:
            with self._changed:
                if not self._waiting:
                    return
                job = self._waiting.popleft()
                index = job.unstarted.popleft()
                if job.unstarted:  # Jobs take turns, so one of many choices holds up no other.
                    self._waiting.append(job)
            try:
                self._running.append(_Running(job, index, job.order.start(self._batch, index)))
            except Exception as error:
                self._fail(job, error)

    def _advance(self) -> None:
        is_awaited = any(each.job.order.stream and not each.has_spoken for each in self._running)
        try:
            self._batch.advance(0 if is_awaited else _SLICE_SECONDS)
            pause = min(_EVENT_SECONDS * len(self._running), _LONGEST_SILENCE)
            if is_due := time.monotonic() >= self._last_events + pause:
                self._last_events = time.monotonic()
            told = {each.job for each in self._running if self._collect(each, is_due)}
        except Exception as error:
            for job in {each.job for each in self._running}:
                self._fail(job, error)
            return
        # The loop is woken last, so that it takes the GIL while the next pass runs.
        if told:
            _wake(list(told))

    def _collect(self, running: _Running, is_due: bool) -> bool:
        """Whether its job has news to read."""
        job, generation = running.job, running.generation
        news = News(running.index)
        try:
            news.text = generation.take()
            generation.take()  # A failure comes after the text.
            if reason := generation.stop_reason:
                news.finish_reason = "length" if reason == "max_tokens" else "stop"
        except Complete as end:
            end.__traceback__ = None  # Its cycle would keep the grammar until a collection.
            news.finish_reason = "stop"
        except Exception as error:
            self._fail(job, error)
            return False
        if job.order.has_logprobs:
            news.logprobs = generation.logprobs(running.logprob_count)
            running.logprob_count += len(news.logprobs)
        if news.finish_reason:
            news.size, news.cached_size = len(generation.tokens), generation.cached_size
            self._drop(running)
        if news.text or news.logprobs or news.finish_reason:
            running.unsent.append(news)
        is_event = job.order.stream and (is_due or not running.has_spoken)
        if not running.unsent or not (is_event or news.finish_reason):
            return False
        running.has_spoken = True
        job.unread.append(_joined(running.unsent))
        running.unsent.clear()
        return True

    def _fail(self, job: Job, error: Exception) -> None:
        if not job.is_withdrawn:
            job.failure = as_api_error(error)
            self.withdraw(job)
            _wake([job])


def _rehearse(lm: LanguageModel, batch: Batch) -> None:
    """Runs each size of prompt and of batch once, so that no client waits for their kernels."""
    for power in range(min(lm.context - 1, _LONGEST_PASS).bit_length()):
        list(batch.generate([power % lm.vocabulary] * 2**power, max_tokens=1))
    for power in range(1, (batch.free - 1).bit_length() + 1):
        for generation in [batch.generate([0], 1) for _ in range(min(2**power, batch.free))]:
            list(generation)


def _wake(jobs: list[Job]) -> None:
    def tell() -> None:
        for job in jobs:
            job.has_news.set()

    with suppress(RuntimeError):  # The loop closes before the driver does.
        jobs[0].loop.call_soon_threadsafe(tell)
