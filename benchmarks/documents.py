"""Documents with no schema: python -m benchmarks.documents [FOLDER]

It times `load` on JSON Lines beside pyarrow and a `json.loads` loop, on one thread.
FOLDER holds data sets as for `benchmarks.accuracy`. Those that also have their records
as train.jsonl.gz or train.xml.gz are scored through `infer`, `compile` and `fit`.
"""

import argparse
import contextlib
import functools
import gzip
import io
import json
import logging
import statistics
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.json
import torch

from schemac.compiler.cli import main as schemac

from . import accuracy, shapes
from .packages import compile_and_import
from .timing import compare

_RECORDS = {"shop": 10_000, "wide": 20_000, "strings": 20_000, "recursive": 4_000}


def inferred(folder: Path, data: Path, *options: str) -> Path:
    schema = Path(tempfile.mkdtemp(dir=folder), "inferred.schema.json")
    with (
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        if schemac(["infer", str(data), "-o", str(schema), *options]):
            raise RuntimeError(f"no schema was inferred from {data}")
    return schema


def time_loading(name: str, path: Path, folder: Path) -> None:
    package = compile_and_import(folder / "timed", inferred(folder, path))
    ours = functools.partial(package.load, path)
    options = pyarrow.json.ReadOptions(use_threads=False)
    arrow = functools.partial(pyarrow.json.read_json, path, options)

    def loop() -> list[object]:
        with path.open(encoding="utf-8") as lines:
            return [json.loads(line) for line in lines]

    try:
        # Given the schema, as we are.
        known = pyarrow.json.ParseOptions(explicit_schema=arrow().schema)
        compare(f"{name}, pyarrow.json", ours, functools.partial(arrow, known))
    except pa.ArrowException as error:
        print(f"| {name}, pyarrow.json | | {str(error)[:60]} | |")
    compare(f"{name}, json.loads", ours, loop, 3)


def score(train: Path, schema: Path, folder: Path, seed: int) -> float:
    about = json.loads(train.with_name("dataset.json").read_text())
    package = compile_and_import(folder / "scored", schema, "--target", about["target"])
    torch.manual_seed(seed)
    (model := package.Model()).fit(package.load(train), seed=seed, progress=False)
    test = package.load(train.with_name(train.name.replace("train", "test")))
    return float(model.evaluate(test)[about["target"]][about["metric"]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--record", default="trace", help="in the XML files")
    parser.add_argument("--seeds", type=int, default=3, help="0 only times loading")
    arguments = parser.parse_args()
    raw = sorted(arguments.folder.glob("*/train.*.gz")) if arguments.folder else []
    raw = [each for each in raw if {".jsonl", ".xml"} & {*each.suffixes}]
    logging.disable()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        folder, lines = Path(scratch), Path(scratch, "records.jsonl")
        print("| load | schemac | peer | times as fast |\n|---|--:|--:|--:|")
        for name, count in _RECORDS.items():
            shape = shapes.write(name, folder, count, seed=0)
            records = compile_and_import(folder / "timed", shape.avro_schema).load(
                shape.container
            )
            lines.write_text(
                "".join(f"{json.dumps(e, default=str)}\n" for e in records.to_records())
            )
            time_loading(name, lines, folder)
        for train in (each for each in raw if ".jsonl" in each.suffixes):
            lines.write_bytes(gzip.decompress(train.read_bytes()))
            time_loading(train.parent.name, lines, folder)

        print("\n| data set | from documents | packed |\n|---|--:|--:|")
        seeds = range(arguments.seeds)
        for train in raw if seeds else ():
            options = ["--record", arguments.record] * (".xml" in train.suffixes)
            schema = inferred(folder, train, *options)
            ours = statistics.mean(score(train, schema, folder, e) for e in seeds)
            packed = statistics.mean(accuracy.run(train.parent, e).score for e in seeds)
            print(f"| {train.parent.name} | {ours:.4f} | {packed:.4f} |", flush=True)


if __name__ == "__main__":
    main()
