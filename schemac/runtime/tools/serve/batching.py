"""Gathering the requests that arrive while the model is busy into its next run."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, TypeVar

T = TypeVar("T")
# A run takes requests up to this many bytes, so that its memory is bounded.
_BYTES = 2**20
# A run this small and short stays on the event loop. In a thread it would contend
# for the interpreter, and the requests would come in smaller batches.
_SMALL, _SHORT_SECONDS = 2**18, 0.1


class Batcher(Generic[T]):
    """`work` gives each item a result or an error."""

    def __init__(self, work: Callable[[Sequence[T]], Sequence[Any]], most: int) -> None:
        self._work, self._most, self._pool = work, most, ThreadPoolExecutor(1)
        self._waiting: deque[tuple[T, int, asyncio.Future[Any]]] = deque()
        self._task: asyncio.Task[None] | None = None
        # The seconds for each item of the last run.
        self._pace = _SHORT_SECONDS

    async def __call__(self, item: T, size: int) -> Any:
        loop = asyncio.get_running_loop()
        self._waiting.append((item, size, future := loop.create_future()))
        self._task = self._task or loop.create_task(self._run())
        return await future

    async def _run(self) -> None:
        while self._waiting:
            await self._gather()
            items, futures, total = list[T](), list[asyncio.Future[Any]](), 0
            while self._waiting and total < _BYTES and len(items) < self._most:
                item, size, future = self._waiting.popleft()
                if not future.cancelled():
                    items.append(item)
                    futures.append(future)
                    total += size
            results = await self._results(items, total) if items else []
            for future, result in zip(futures, results, strict=True):
                if not future.cancelled():
                    is_error = isinstance(result, Exception)
                    (future.set_exception if is_error else future.set_result)(result)
        self._task = None

    async def _gather(self) -> None:
        """Let the loop read what has arrived, for as long as that brings more."""
        count = 0
        while count < (count := len(self._waiting)) < self._most:
            # One turn reads the sockets, and the next runs their handlers.
            for _ in range(2):
                await asyncio.sleep(0)

    async def _results(self, items: list[T], size: int) -> Sequence[Any]:
        start, loop = time.perf_counter(), asyncio.get_running_loop()
        if size < _SMALL and self._pace * len(items) < _SHORT_SECONDS:
            results = self._work(items)
        else:
            results = await loop.run_in_executor(self._pool, self._work, items)
        self._pace = (time.perf_counter() - start) / len(items)
        return results
