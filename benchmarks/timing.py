"""Timing contenders in turns, so that a noisy spell slows them all."""

import gc
import statistics
import time
from collections.abc import Callable
from typing import Any

Work = Callable[[], Any]


def seconds(work: Work) -> float:
    gc.collect()
    start = time.perf_counter()
    _result = work()
    return time.perf_counter() - start


def compare(name: str, ours: Work, peer: Work, rounds: int = 5) -> None:
    """Print the median times, after one run of ours that may compile kernels."""
    ours()
    times = [(seconds(ours), seconds(peer)) for _ in range(rounds)]
    report(name, *(statistics.median(each) for each in zip(*times, strict=True)))


def report(name: str, ours: float, peer: float) -> None:
    print(
        f"| {name} | {_shown(ours)} | {_shown(peer)} | {peer / ours:.2f} |", flush=True
    )


def _shown(time_: float) -> str:
    return f"{time_:.2f} s" if time_ >= 1 else f"{time_ * 1000:.3g} ms"
