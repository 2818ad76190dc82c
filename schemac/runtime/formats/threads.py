"""Spreading work that releases the GIL over as many threads as torch may use."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch

# Beyond this, the threads mostly wait for the one that reads the input.
_MOST_THREADS = 8


def in_order(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """`map`, working a few items ahead. Errors come in the same order as with `map`."""
    threads, items = min(torch.get_num_threads(), _MOST_THREADS), iter(items)
    for item in items:
        yield function(item)
        # Only a second item starts a thread.
        if threads > 1:
            break
    if threads == 1 or not (second := list(itertools.islice(items, 1))):
        return
    pending: deque[Future[Any]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        try:
            for item in itertools.chain(second, items):
                pending.append(pool.submit(function, item))
                if len(pending) > threads + 2:
                    yield pending.popleft().result()
        except Exception:
            yield from (each.result() for each in pending)
            raise
        yield from (each.result() for each in pending)
