"""Time and memory at ten times the size: python -m benchmarks.scaling.

Each job loads a file, calibrates, and runs forward and backward in a process of its
own. Its peak memory is counted from where a small first run left it. Linux only.
"""

import argparse
import itertools
import logging
import multiprocessing
import random
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

from schemac.runtime.formats.varints import varint

from . import shapes, shop
from .packages import compile_and_import
from .timing import seconds

_NODE = """syntax = "proto3";
message Node { double weight = 1; repeated Node children = 2; bool churned = 3; }"""


def records(count: int) -> Iterator[bytes]:
    rng, message = random.Random(0), shop.message_class()
    return (message(**shop.customer(rng)).SerializeToString() for _ in range(count))


def one_large_bag(items: int) -> Iterator[bytes]:
    rng, message = random.Random(0), shop.message_class()
    events = ({"dwell_s": rng.random(), "page": f"/{i % 99}"} for i in range(items))
    yield message(visits=[{"events": events}]).SerializeToString()
    yield from records(100)


def chains(depth: int) -> Iterator[bytes]:
    """Written by hand, as protobuf refuses to nest this deep."""
    node = b""
    for _ in range(depth):
        node = b"\x09" + bytes(7) + b"\x40\x12" + _framed(node)
    return iter([node] * 100)


_JOBS: dict[str, tuple[Callable[[int], Iterator[bytes]], int]] = {
    "records": (records, 4_000),
    "items in one bag": (one_large_bag, 100_000),
    "depth": (chains, 200),
}


def _framed(payload: bytes) -> bytes:
    return varint(len(payload)) + payload


def _megabytes(name: str) -> float:
    found = re.search(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) / 1024


def _measure(schema: Path, small: Path, file: Path) -> tuple[float, float]:
    torch.set_num_threads(1)
    logging.disable()
    output = file.with_suffix("")
    package: Any = compile_and_import(output, schema, "--target", shapes.TARGET)

    def work(path: Path) -> None:
        data = package.load(path)
        package.Model().calibrate(data).loss(data).backward()

    work(small)
    Path("/proc/self/clear_refs").write_text("5")
    memory, start = _megabytes("VmRSS"), time.process_time()
    work(file)
    return time.process_time() - start, _megabytes("VmHWM") - memory


def _opening(scratch: Path, fields: int) -> float:
    """The seconds that `Model.load` takes."""
    kinds = itertools.cycle(["double", "string", "bool"])
    lines = (f"{next(kinds)} f{each} = {each};" for each in range(1, fields + 1))
    schema, path = scratch / "wide.proto", scratch / "model.safetensors"
    schema.write_text(f'syntax = "proto3"; message Wide {{ {" ".join(lines)} }}')
    model = compile_and_import(scratch / f"wide{fields}", schema).Model()
    model.save(path)
    return min(seconds(lambda: model.load(path)) for _ in range(3))


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print("| ten times the | from | time | peak memory |\n|---|--:|--:|--:|")
    context = multiprocessing.get_context("spawn")
    for name, (make, size) in _JOBS.items():
        with tempfile.TemporaryDirectory() as scratch:
            schema = Path(scratch, "node.proto") if make is chains else shop.PROTO
            Path(scratch, "node.proto").write_text(_NODE)
            files = {n: Path(scratch, f"size{n}.pb") for n in (10, size, 10 * size)}
            for count, file in files.items():
                file.write_bytes(b"".join(map(_framed, make(count))))
            small, *others = files.values()
            with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
                before, after = pool.map(_measure, [schema] * 2, [small] * 2, others)
        cells = [
            f"{low:.3g} to {high:,.4g} {unit} ({high / low:.1f}x)"
            for low, high, unit in zip(before, after, ("s", "MB"), strict=True)
        ]
        print(f"| {name} | {size:,} | {' | '.join(cells)} |", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        low, high = (_opening(Path(scratch), each) for each in (200, 2000))
    cell = f"{low:.3g} to {high:.3g} s ({high / low:.1f}x)"
    print(f"| fields, for `Model.load` | 200 | {cell} | |")


if __name__ == "__main__":
    main()
