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
    """`map`, working a few items ahead. Errors come in the same order as with `map`.

    The caller's thread is one of the threads: it works on an item rather than wait.
    """
    threads, items = min(torch.get_num_threads(), _MOST_THREADS), iter(items)
    if threads == 1:
        yield from map(function, items)
        return
    first = list(itertools.islice(items, 1))
    pending: deque[tuple[T, Future[R]]] = deque()
    pool = None
    try:
        while True:
            try:
                item = next(items)
            except StopIteration:
                break
            except Exception:
                yield from map(function, first)
                while pending:
                    yield _take_first(function, pending)
                raise
            if not pool:
                # Only a second item starts a thread. The first is left to the caller's.
                pool = ThreadPoolExecutor(threads - 1)
                pending.append((first.pop(), Future()))
            pending.append((item, pool.submit(function, item)))
            if len(pending) > threads + 2:
                yield _take_first(function, pending)
        yield from map(function, first)
        while pending:
            yield _take_first(function, pending)
    finally:
        if pool:
            pool.shutdown(cancel_futures=True)


def _take_first(function: Callable[[T], R], pending: deque[tuple[T, Future[R]]]) -> R:
    for index in range(len(pending)):
        if pending[0][1].done():
            break
        item, future = pending[index]
        if future.cancel():
            future = Future()
            pending[index] = item, future
            try:
                future.set_result(function(item))
            except Exception as error:  # noqa: BLE001
                future.set_exception(error)
    return pending.popleft()[1].result()


def ahead(items: Iterator[T]) -> Iterator[T]:
    """The same items, each made in another thread while the one before is in use."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(list, itertools.islice(items, 1))
        while box := future.result():
            future = pool.submit(list, itertools.islice(items, 1))
            yield box.pop()
