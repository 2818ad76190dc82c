"""schemac beside its peers: python -m benchmarks.speed [SHAPE]... [--only PART]...

Each row has our time, the peer's, and how many times as fast we are. Everything runs
on one thread unless it says otherwise. The peers are in the extra `.[benchmarks]`.
"""

import argparse
import functools
import importlib
import itertools
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any
from unittest import mock

import fastavro
import numpy as np
import torch
from google.protobuf import proto

from . import plain, shapes
from .packages import compile_and_import
from .shapes import TARGET
from .timing import compare, report, seconds

_RECORDS = {"shop": 20_000, "wide": 20_000, "strings": 20_000, "recursive": 4_000}
_GOAL = 0.94
_PARTS = ("load", "train", "accuracy", "score", "blend", "compile")


def walker(descriptor: Any) -> Callable[[Any], dict[str, Any]]:
    """A message's fields as a dict, by code as straight as one would write by hand."""
    scope: dict[str, Any] = {}
    pending, lines = [descriptor], []
    for message in pending:
        entries = []
        for field in message.fields:
            value = f"m.{field.name}"
            if child := field.message_type:
                value = f"[{child.name}(each) for each in {value}]"
                pending += [child] * (child not in pending)
            elif field.enum_type:
                scope[field.name] = [each.name for each in field.enum_type.values]
                value = f"{field.name}[{value}]"
            elif field.is_repeated:
                value = f"list({value})"
            elif field.has_presence:
                value = f"{value} if m.HasField('{field.name}') else None"
            entries.append(f"'{field.name}': {value}")
        lines.append(f"def {message.name}(m): return {{{', '.join(entries)}}}")
    exec("\n".join(lines), scope)  # noqa: S102
    return scope[descriptor.name]


class Contest:
    def __init__(self, name: str, folder: Path, device: str) -> None:
        self.name, self.folder, self.device = name, folder, device
        self.shape = shapes.write(name, folder, _RECORDS[name], seed=0)
        self.package = self._compiled(self.shape.proto_schema)
        self.walk = walker(self.shape.message.DESCRIPTOR)

    def load(self) -> None:
        os.environ["POLARS_MAX_THREADS"] = "1"
        import polars_avro
        import ptars

        shape, descriptor = self.shape, self.shape.message.DESCRIPTOR
        from_proto = functools.partial(self.package.load, shape.delimited)
        package = self._compiled(shape.avro_schema)
        from_avro = functools.partial(package.load, shape.container)
        held = shapes.bytes_held(from_proto()) / shape.delimited.stat().st_size
        print(f"| a batch over its Protobuf file | | | {held:.2f} |")
        # Arrow has no recursive types.
        if self.name != "recursive":
            pool = ptars.HandlerPool([descriptor.file])
            read = pool.read_size_delimited_file
            compare(
                "load, ptars", from_proto, lambda: read(shape.delimited, descriptor)
            )
            compare(
                "load, polars-avro",
                from_avro,
                lambda: polars_avro.read_avro(shape.container),
            )
        compare("load, protobuf and a walk", from_proto, self._dicts, 3)
        compare("load, fastavro", from_avro, self._avro_dicts, 3)
        for language, ours in (("Protobuf", from_proto), ("Avro", from_avro)):
            name = f"load {language} on two threads, our one"
            compare(name, functools.partial(_on_two_threads, ours), ours, 21)

    def train(self) -> None:
        """Three passes over the records. Ours include preparing and validating."""
        data = self.package.load(self.shape.delimited).to(self.device)
        valid = self.package.load(
            shapes.write(self.name, self.folder, 256, 1).delimited
        )
        model = self.package.Model(self.package.Config(members=1))
        model.to(self.device).calibrate(data)
        peer = plain.Classifier(self._dicts(), TARGET, self.device)
        for size in (128,) if self.device == "cpu" else (256, 4096):

            def theirs(size: int = size) -> None:
                peer.learn(3 * -(-len(data) // size), size)
                peer.head.bias.cpu()

            options = {
                "epochs": 3,
                "batch_size": size,
                "blend": False,
                "progress": False,
            }
            ours = functools.partial(model.fit, data, valid, **options)
            compare(f"three epochs in batches of {size}", ours, theirs, 3)
        if self.device == "cpu":
            loop = self._tool("train.loop")
            unfused = mock.patch.object(loop, "fusing", lambda *_: nullcontext())(ours)
            compare("the same without kernels, ours", ours, unfused, 1)
        two = functools.partial(_on_two_threads, ours)
        compare("the same on two threads, our one", two, ours, 1)

    def accuracy(self) -> None:
        """Each side's shortest schedule that reaches the goal, in whole epochs.

        Two epochs end near the goal, so the times are means over three seeds.
        """
        if self.name != "shop":
            return
        fresh = shapes.write(self.name, self.folder, 5_000, seed=1).delimited
        records = self._dicts(fresh)
        truth = np.array([each[TARGET] for each in records])

        def ours(epochs: int, seed: int) -> Callable[[], Any]:
            data = self.package.load(self.shape.delimited)
            model = self.package.Model()
            model.fit(data, epochs=epochs, seed=seed, blend=False, progress=False)
            return lambda: [r[TARGET] for r in model.predict(self.package.load(fresh))]

        def theirs(epochs: int, seed: int) -> Callable[[], Any]:
            peer = plain.Classifier(self._dicts(), TARGET)
            peer.learn(epochs * len(peer.labels) // 128, 128)
            return lambda: np.array(peer.predict(records)) > 0.5

        def time_to_goal(fit: Callable[[int, int], Any], seed: int) -> float:
            for epochs in range(1, 11):
                torch.manual_seed(seed)
                start = time.perf_counter()
                predict = fit(epochs, seed)
                taken = time.perf_counter() - start
                if np.mean(truth == predict()) >= _GOAL:
                    return taken
            return float("inf")

        times = [
            [time_to_goal(fit, seed) for fit in (ours, theirs)] for seed in range(3)
        ]
        report(f"file to {_GOAL} accuracy", *np.mean(times, axis=0))

    def score(self) -> None:
        load, path = self.package.load, self.shape.delimited
        model = self.package.Model().calibrate(load(path)).eval()
        peer = plain.Classifier(self._dicts(), TARGET).eval()
        compare(
            "score a file",
            lambda: model.predict(load(path)),
            lambda: peer.predict(self._dicts()),
            3,
        )
        parse = self.shape.message.FromString
        arrays = self._tool("serve.arrays")

        def by_torch(payload: bytes) -> Any:
            with mock.patch.object(arrays, "_MOST_ROWS", -1):
                return model.predict(load([payload]))

        # On so few records, the default model has the most members.
        (fitted := self.package.Model()).fit(
            load(path)[:1000], epochs=2, progress=False
        )
        contenders = (
            lambda payload: fitted.predict(load([payload])),
            lambda payload: model.predict(load([payload])),
            by_torch,
            lambda payload: peer.predict([self.walk(parse(payload))]),
        )
        messages = itertools.islice(self._messages(path), 2000)
        payloads = [each.SerializeToString() for each in messages]
        times: list[list[float]] = [[], [], [], []]
        # Turns of a hundred records, so that each side runs as it would in a server.
        for first in range(0, len(payloads), 100):
            for score, own in zip(contenders, times, strict=True):
                for payload in payloads[first : first + 100]:
                    start = time.perf_counter()
                    score(payload)
                    own.append(time.perf_counter() - start)
        default, ours, eager, theirs = np.quantile(times, [0.5, 0.99], axis=1).T
        report("score one record, median", ours[0], theirs[0])
        report("score one record, p99", ours[1], theirs[1])
        name = f"the default model with {len(fitted.networks)} members, median"
        report(name, default[0], theirs[0])
        report("score one record, our eager network", ours[0], eager[0])
        report("the same without the tools, median", eager[0], theirs[0])

    def blend(self) -> None:
        """What the trees and the linear model cost, where `fit` keeps any."""
        load, path = self.package.load, self.shape.delimited
        models = [self.package.Model(self.package.Config(members=1)) for _ in "ab"]
        data, messages = load(path), itertools.islice(self._messages(path), 500)
        payloads = [each.SerializeToString() for each in messages]
        blended = seconds(lambda: models[0].fit(data, progress=False))
        alone = seconds(lambda: models[1].fit(data, blend=False, progress=False))
        report("fit, our network alone", blended, alone)
        works: dict[str, Callable[[Any], Any]] = {
            "a file": lambda model: model.predict(load(path)),
            "500 single records": lambda m: [m.predict(load([e])) for e in payloads],
        }
        for name, work in works.items():
            ours, theirs = (functools.partial(work, each) for each in models)
            compare(f"score {name}, our network alone", ours, theirs, 3)

    def compile(self) -> None:
        schema, rounds = self.shape.proto_schema, itertools.count()
        sources = sorted(map(str, Path(self.package.__file__).parent.glob("*.py")))

        # Both sides run from bytecode, as installed packages do.
        environment = os.environ | {
            "PYTHONPYCACHEPREFIX": str(self.folder / "bytecode"),
            "PYTHONDONTWRITEBYTECODE": "",
        }

        def run(*arguments: object) -> None:
            command = [sys.executable, "-m", *map(str, arguments)]
            fresh = {"BLACK_CACHE_DIR": str(self.folder / f"cache{next(rounds)}")}
            subprocess.run(
                command, check=True, capture_output=True, env=environment | fresh
            )

        def theirs() -> None:
            output = f"-o{self.folder / 'descriptors'}"
            run("grpc_tools.protoc", f"-I{schema.parent}", output, schema)
            run("black", "--workers=1", *sources)

        def ours() -> None:
            output = self.folder / f"out{next(rounds)}"
            run("schemac", "compile", schema, "--target", TARGET, "-o", output)

        compare("compile, protoc and black", ours, theirs, 9)

    def _compiled(self, schema: Path) -> Any:
        output = self.folder / f"compiled_{self.name}"
        return compile_and_import(output, schema, "--target", TARGET)

    def _tool(self, name: str) -> Any:
        folder = self.package.__name__.rpartition(".")[0]
        return importlib.import_module(f"{folder}._runtime.tools.{name}")

    def _messages(self, path: Path) -> Any:
        with path.open("rb") as stream:
            while message := proto.parse_length_prefixed(self.shape.message, stream):  # type: ignore[arg-type]
                yield message

    def _avro_dicts(self) -> list[Any]:
        with self.shape.container.open("rb") as stream:
            return list(fastavro.reader(stream))

    def _dicts(self, path: Path | None = None) -> list[dict[str, Any]]:
        return list(map(self.walk, self._messages(path or self.shape.delimited)))


def _on_two_threads(work: Callable[[], Any]) -> Any:
    torch.set_num_threads(2)
    try:
        return work()
    finally:
        torch.set_num_threads(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", help=", ".join(shapes.NAMES))
    parser.add_argument("--only", action="append", choices=_PARTS)
    parser.add_argument("--device", default="cpu", help="for the training part")
    arguments = parser.parse_args()
    logging.disable()
    torch.set_num_threads(1)
    for name in arguments.shapes or shapes.NAMES:
        print(f"\n| {name} | schemac | peer | ratio |\n|---|--:|--:|--:|")
        with tempfile.TemporaryDirectory() as folder:
            contest = Contest(name, Path(folder), arguments.device)
            for part in arguments.only or _PARTS:
                getattr(contest, part)()


if __name__ == "__main__":
    main()
