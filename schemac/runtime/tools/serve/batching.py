"""Gathering the requests that arrive while the model is busy into its next run."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, TypeVar

T = TypeVar("T")
# A run takes requests up to this many bytes, so that its memory is bounded.
_BYTES = 2**20


class Batcher(Generic[T]):
    """`work` runs in a thread of its own, and gives each item a result or an error."""

    def __init__(self, work: Callable[[Sequence[T]], Sequence[Any]], most: int) -> None:
        self._work, self._most, self._pool = work, most, ThreadPoolExecutor(1)
        self._waiting: deque[tuple[T, int, asyncio.Future[Any]]] = deque()
        self._task: asyncio.Task[None] | None = None

    async def __call__(self, item: T, size: int) -> Any:
        loop = asyncio.get_running_loop()
        self._waiting.append((item, size, future := loop.create_future()))
        self._task = self._task or loop.create_task(self._run())
        return await future

    async def _run(self) -> None:
        while self._waiting:
            items, futures, total = list[T](), list[asyncio.Future[Any]](), 0
            while self._waiting and total < _BYTES and len(items) < self._most:
                item, size, future = self._waiting.popleft()
                if not future.cancelled():
                    items, futures = [*items, item], [*futures, future]
                    total += size
            loop = asyncio.get_running_loop()
            results = await loop.run_in_executor(self._pool, self._work, items)
            for future, result in zip(futures, results, strict=True):
                if not future.cancelled():
                    is_error = isinstance(result, Exception)
                    (future.set_exception if is_error else future.set_result)(result)
        self._task = None
