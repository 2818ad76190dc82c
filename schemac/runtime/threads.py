"""Spreading work that releases the GIL over as many threads as torch may use."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")
# Beyond this, the threads mostly wait for the one that reads the input.
_MOST_THREADS = 8


def in_order(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map`, working a few items ahead. Errors come in the same order as with `map`."""
    threads, items = min(torch.get_num_threads(), _MOST_THREADS), iter(items)
    # Small inputs never start a thread.
    yield from map(function, itertools.islice(items, 1 if threads > 1 else None))
    pending: deque[Future[R]] = deque()
    pool = None
    try:
        while True:
            try:
                item = next(items)
            except StopIteration:
                break
            except Exception:
                yield from (each.result() for each in pending)
                raise
            pool = pool or ThreadPoolExecutor(threads)
            pending.append(pool.submit(function, item))
            if len(pending) > threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        if pool:
            pool.shutdown(cancel_futures=True)
