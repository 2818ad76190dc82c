"""`serve` beside a plain FastAPI handler: python -m benchmarks.serving [--hold SECONDS]

Each server is one process with one torch thread, and the clients are in another. Each
client sends one record, and its next as soon as that is answered.
"""

import argparse
import asyncio
import importlib
import io
import itertools
import json
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.request import urlopen

import fastapi
import torch
import uvicorn
from google.protobuf import json_format, proto

from . import shop
from .packages import compile_and_import

_USER = Path(__file__).parents[1] / "schemas" / "user.proto"
_TRAINING, _RECORDS, _CLIENTS, _ROUNDS, _SECONDS = 20_000, 1000, 32, 3, 4
_TYPES = {"JSON": "application/json", "Protobuf": "application/x-protobuf"}


class Load(NamedTuple):
    seconds: float
    latencies: list[float]
    errors: int

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds


def peer(name: str, checkpoint: str, port: int) -> None:
    """What a user would write: with `def`, and without threads with `async def`."""
    package, app = importlib.import_module(name), fastapi.FastAPI()
    model, load = package.Model.load(checkpoint), package.load
    torch.set_num_threads(1)

    @app.post("/def/JSON")
    def threaded_json(record: dict[str, Any]) -> Any:
        return model.predict(load([record]))

    @app.post("/def/Protobuf")
    def threaded_wire(
        record: bytes = fastapi.Body(media_type=_TYPES["Protobuf"]),
    ) -> Any:
        return model.predict(load([record]))

    @app.post("/async/JSON")
    async def inline_json(record: dict[str, Any]) -> Any:
        return model.predict(load([record]))

    @app.post("/async/Protobuf")
    async def inline_wire(request: fastapi.Request) -> Any:
        return model.predict(load([await request.body()]))

    uvicorn.run(app, port=port, log_level="error", access_log=False)


async def drive(
    port: int, calls: Sequence[bytes], clients: int, seconds: float
) -> Load:
    latencies, statuses, turn = list[float](), list[bool](), itertools.cycle(calls)

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while (sent := time.perf_counter()) < start + seconds:
            writer.write(next(turn))
            head = await reader.readuntil(b"\r\n\r\n")
            size = re.findall(rb"content-length: (\d+)", head)[0]
            body = await reader.readexactly(int(size))
            statuses.append(head[9:12] == b"200" and b"churned_probabilities" in body)
            latencies.append(time.perf_counter() - sent)
        writer.close()

    start = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(clients)))
    return Load(time.perf_counter() - start, latencies, statuses.count(False))


def calls_to(path: str, kind: str, bodies: Sequence[bytes]) -> list[bytes]:
    head = (
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: {_TYPES[kind]}\r\n"
    )
    return [f"{head}Content-Length: {len(e)}\r\n\r\n".encode() + e for e in bodies]


@contextmanager
def running(folder: Path, probe: str, *command: object) -> Iterator[int]:
    """A server, which is given a free port as its last argument."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    path = os.pathsep.join([str(folder), str(Path(__file__).parents[1])])
    arguments = [sys.executable, "-m", *map(str, command), str(port)]
    with subprocess.Popen(arguments, env=os.environ | {"PYTHONPATH": path}) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), urlopen(f"http://127.0.0.1:{port}{probe}"):
                    break
                time.sleep(0.2)
            yield port
        finally:
            server.terminate()


def trained(folder: Path, name: str) -> tuple[Any, Path, dict[str, list[bytes]]]:
    """A package, its default model, and other records in each encoding."""
    options = ["--target", "churned", *["--exclude", "id"] * (name == "user")]
    schema = _USER if name == "user" else shop.PROTO
    package = compile_and_import(folder / "served", schema, *options)
    reader, files = package.loader.reader, []
    for seed, count in enumerate((_TRAINING, _RECORDS)):
        if name == "user":
            sampler = importlib.import_module("served._runtime.tools.sample.sampler")
            records = sampler.sample_records(package.Model(), count, seed)
            reader.write(records, stream := io.BytesIO(), False)
            files.append(stream.getvalue())
        else:
            files.append(shop.write(folder, count, seed)[0].read_bytes())
    torch.manual_seed(0)
    (model := package.Model()).fit(package.load(files[0]), progress=False)
    model.save(checkpoint := folder / f"{name}.safetensors")
    stream = io.BytesIO(files[1])
    messages: Any = [
        proto.parse_length_prefixed(reader.message, stream) for _ in range(_RECORDS)
    ]
    bodies = {
        "JSON": [json.dumps(json_format.MessageToDict(e)).encode() for e in messages],
        "Protobuf": [each.SerializeToString() for each in messages],
    }
    return package, checkpoint, bodies


def compare(name: str, ours: int, other: int, bodies: dict[str, list[bytes]]) -> None:
    for kind, clients in itertools.product(bodies, (1, _CLIENTS)):
        ways = [(ours, "/predict"), (other, f"/def/{kind}"), (other, f"/async/{kind}")]
        rates: list[list[float]] = [[], [], []]
        # In turns, after a round that warms the peer.
        for seconds in (1, *[_SECONDS] * _ROUNDS):
            for (port, path), own in zip(ways, rates, strict=True):
                calls = calls_to(path, kind, bodies[kind])
                load = asyncio.run(drive(port, calls, clients, seconds))
                if load.errors:
                    raise RuntimeError(f"{path} failed {load.errors} times")
                own.append(load.rate)
        rate, *others = (statistics.median(each[1:]) for each in rates)
        cells = " | ".join(f"{each:,.0f} | {rate / each:.2f}" for each in others)
        size = statistics.fmean(map(len, bodies[kind]))
        print(
            f"| {name}, {kind}, {size:,.0f} B | {clients} | {rate:,.0f} | {cells} |",
            flush=True,
        )


def hold(port: int, calls: Sequence[bytes], seconds: int) -> None:
    """Metrics are scraped meanwhile, as Prometheus would."""

    def megabytes() -> float:
        with urlopen(f"http://127.0.0.1:{port}/metrics") as page:
            found = re.findall(rb"\nprocess_resident_memory_bytes (\S+)", page.read())
        return float(found[0]) / 2**20

    async def loaded() -> tuple[Load, list[float]]:
        task, sizes = asyncio.create_task(drive(port, calls, _CLIENTS, seconds)), []
        while not (await asyncio.wait([task], timeout=15))[0]:
            sizes.append(await asyncio.to_thread(megabytes))
        return task.result(), [*sizes, megabytes()]

    load, sizes = asyncio.run(loaded())
    cuts = statistics.quantiles(load.latencies, n=100)
    print(f"{len(load.latencies):,} requests, {load.errors} errors, {load.rate:,.0f}/s")
    print(f"median {cuts[49] * 1000:.1f} ms, 99th percentile {cuts[98] * 1000:.1f} ms")
    print("MB, every 15 s:", *(f"{each:.1f}" for each in sizes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--hold", type=int, metavar="SECONDS", help="only hold the load"
    )
    parser.add_argument("--peer", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer:
        name, checkpoint, port = arguments.peer
        peer(name, checkpoint, int(port))
        return
    if not arguments.hold:
        print("| records | clients | `serve` | `def` | ratio | `async def` | ratio |")
        print("|---|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as temporary:
        for name in ["user"] if arguments.hold else ["user", "shop"]:
            package, checkpoint, bodies = trained(folder := Path(temporary), name)
            with ExitStack() as stack:
                own = (
                    package.__name__,
                    "serve",
                    "-m",
                    checkpoint,
                    "--grpc-port",
                    0,
                    "--port",
                )
                ours = stack.enter_context(running(folder, "/v2/health/ready", *own))
                if arguments.hold:
                    hold(
                        ours,
                        calls_to("/predict", "JSON", bodies["JSON"]),
                        arguments.hold,
                    )
                    continue
                command = __spec__.name, "--peer", package.__name__, checkpoint
                other = stack.enter_context(running(folder, "/docs", *command))
                compare(name, ours, other, bodies)


if __name__ == "__main__":
    main()
