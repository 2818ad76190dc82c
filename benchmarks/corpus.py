"""Compile, test and load a folder of real schemas: python -m benchmarks.corpus FOLDER.

The folder's `cases.json` lists each case's schemas, root and data files. Every file is
loaded with no hint of its format, and compared with what the reference library reads.
"""

import gzip
import io
import json
import logging
import struct
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import fastavro
import torch
from google.protobuf import json_format, proto, text_format

from .packages import compile_and_import, reference_class
from .reference import comparable, plain, read_avro


@dataclass
class Outcome:
    seconds: float | None = None
    parameters: int = 0
    tests_pass: bool = False
    loaded: int = 0
    matching: int = 0
    trained: int = 0
    problems: list[str] = field(default_factory=list)


def check_case(case: dict[str, Any], corpus: Path, output: Path) -> Outcome:
    folder, outcome = corpus / case["case"], Outcome()
    schemas = [folder / each for each in case["schema"]]
    try:
        start = time.perf_counter()
        package = compile_and_import(output, *schemas, "--root", case["root"])
        outcome.seconds = time.perf_counter() - start
        outcome.parameters = sum(p.numel() for p in package.Model().parameters())
        outcome.tests_pass = _tests_pass(package)
        for data in case["data"]:
            batch = package.load(folder / data["path"])
            outcome.loaded += 1
            expected = list(_reference(case, folder, data))
            same = comparable(batch.to_records()) == comparable(expected)
            outcome.matching += same and len(batch) == data["records"]
            outcome.trained += _has_gradients(package.Model().calibrate(batch), batch)
    except Exception as error:  # noqa: BLE001
        outcome.problems.append(f"{type(error).__name__}: {error}")
    return outcome


def _tests_pass(package: Any) -> bool:
    folder = Path(package.__file__).parent
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "."]
    done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    return done.returncode == 0


def _has_gradients(model: Any, batch: Any) -> bool:
    model.embed(batch[:256]).square().mean().backward()
    parts = [p.grad.flatten() for p in model.parameters() if p.grad is not None]
    return bool(torch.cat(parts).isfinite().all() and torch.cat(parts).any())


def _reference(
    case: dict[str, Any], folder: Path, data: dict[str, Any]
) -> Iterator[Any]:
    content = (folder / data["path"]).read_bytes()
    content = gzip.decompress(content) if data["gzip"] else content
    schemas = [folder / each for each in case["schema"]]
    if schemas[0].suffix == ".avsc":
        return _avro_records(content, data["framing"], schemas[0])
    include = [folder / each for each in case["include"]]
    message = reference_class(schemas, include, case["root"])
    return map(plain, _messages(content, data["framing"], message))


def _avro_records(content: bytes, framing: str, schema_file: Path) -> Iterator[Any]:
    schema = json.loads(schema_file.read_text())
    if framing == "container":
        yield from read_avro(io.BytesIO(content), schema)
    elif framing == "single-object":
        yield fastavro.schemaless_reader(io.BytesIO(content[10:]), schema)
    else:
        yield from fastavro.json_reader(io.StringIO(content.decode()), schema)


def _messages(content: bytes, framing: str, message: Any) -> Iterator[Any]:
    stream, pool = io.BytesIO(content), message.DESCRIPTOR.file.pool
    if framing == "single":
        yield message.FromString(content)
    elif framing == "json":
        yield json_format.Parse(content, message(), True, pool)
    elif framing == "textproto":
        yield text_format.Merge(content, message(), descriptor_pool=pool)
    elif framing == "delimited":
        while stream.tell() < len(content):
            yield proto.parse_length_prefixed(message, stream)
    else:
        while header := stream.read(12):
            size = struct.unpack("<QI", header)[0]
            yield message.FromString(stream.read(size + 4)[:-4])


def main(corpus: Path, wanted: list[str]) -> int:
    cases = json.loads((corpus / "cases.json").read_text())
    print("| case | compiled, s | parameters | tests ", end="")
    print("| files | loaded | matching | gradients |")
    print("|---|--:|--:|---|--:|--:|--:|--:|")
    failures = 0
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        logging.disable()
        for case in cases:
            if wanted and not any(name in case["case"] for name in wanted):
                continue
            got = check_case(case, corpus, Path(folder, "corpus_packages"))
            files = len(case["data"])
            cells = [
                case["case"],
                "FAILED" if got.seconds is None else f"{got.seconds:.1f}",
                f"{got.parameters:,}",
                "pass" if got.tests_pass else "FAIL",
                *(files, got.loaded, got.matching, got.trained),
            ]
            print(f"| {' | '.join(map(str, cells))} |", *got.problems, flush=True)
            failures += not (got.tests_pass and got.matching == got.trained == files)
    return 1 if failures else 0


if __name__ == "__main__":
    raise SystemExit(main(Path(sys.argv[1]), sys.argv[2:]))
