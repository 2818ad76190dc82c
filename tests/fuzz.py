"""Mutated input against reference readers: python -m tests.fuzz FORMAT COUNT [SEED].

Run it with NUMBA_BOUNDSCHECK=1, so that a stray index raises instead of corrupting.
Each input must be refused by both sides, or give the same record on both.
"""

import collections
import io
import itertools
import json
import random
import re
import sys
import tempfile
import warnings
from pathlib import Path

import fastavro
from google.protobuf.message import DecodeError

from benchmarks.packages import compile_and_import, reference_class
from benchmarks.reference import comparable, plain

from . import random_avro, random_documents, random_protobuf

BATCH = 500
SCHEMAS = 24
REFUSED = object()
FORBIDDEN = object()
UNKNOWN = object()
MOST_ITEMS = 100_000
# Levels of records and lists; well within Python's stack, and fastavro's in C.
MOST_DEPTH = 100


class RuleError(Exception):
    pass


def mutated(rng, data, others):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at, choice = rng.randint(0, len(data)), rng.randrange(7)
        if choice == 0:
            del data[at:]
        elif choice == 1:
            del data[at : at + rng.randint(1, 4)]
        elif choice == 2:
            data[at:at] = rng.randbytes(rng.randint(1, 3))
        elif choice == 3:
            data[at : at + 1] = b"\xfe" * rng.randint(1, 10) + rng.randbytes(1)
        elif choice == 4:
            data[at:] = rng.choice(others)[rng.randrange(8) :]
        elif data:
            data[at - 1] ^= 1 << rng.randrange(8) if choice == 5 else rng.randrange(256)
    return bytes(data)


def ours(package, inputs, **options):
    """For each input, its record or its error."""
    batch = package.load(inputs, on_error="skip", allow_unknown_fields=True, **options)
    errors = {s.index + i: s.error for s in batch.skipped for i in range(s.count)}
    records = iter(batch.to_records())
    assert len(batch) + len(errors) == len(inputs)
    return [errors[i] if i in errors else next(records) for i in range(len(inputs))]


def protobuf_target(rng, folder):
    path = folder / "m.proto"
    path.write_text(
        random_protobuf.random_schema(rng, rng.choice(["proto2", "proto3", "editions"]))
    )
    package = compile_and_import(folder / "fuzzed", path, "--root", "p.M")
    message = reference_class([path], [folder], "p.M")
    seeds = [random_protobuf.random_wire(rng, message.DESCRIPTOR) for _ in range(300)]

    def reference(data):
        try:
            return plain(random_protobuf.parsed(message, data))
        except DecodeError:
            return REFUSED
        except UnicodeDecodeError:
            # A proto2 map key that is not UTF-8 parses, but cannot be looked up.
            return UNKNOWN

    # protobuf's own limit on nesting, so that both refuse the same input.
    limits = package.Limits(depth=100)
    return (
        seeds,
        lambda inputs: ours(package, inputs, format="single", limits=limits),
        reference,
    )


def avro_target(rng, folder):
    schema = random_avro.random_schema(rng, logical=False)
    path = folder / "r.avsc"
    path.write_text(json.dumps(schema))
    package = compile_and_import(folder / "fuzzed", path)
    named, parsed = random_avro.definitions(schema), fastavro.parse_schema(schema)
    seeds = [random_avro.random_datum(rng, schema, named) for _ in range(300)]

    def reference(data):
        if breaks_avro_rules(io.BytesIO(data), schema, named):
            return FORBIDDEN
        stream = io.BytesIO(data)
        options = {"return_record_name": True, "return_record_name_override": True}
        try:
            record = fastavro.schemaless_reader(stream, parsed, **options)
        except (EOFError, ValueError, IndexError, OverflowError, MemoryError):
            return REFUSED
        return REFUSED if stream.read(1) else record

    limits = package.Limits(items=MOST_ITEMS, empty_items=2**40, depth=MOST_DEPTH)
    return (
        seeds,
        lambda inputs: ours(package, inputs, format="raw", limits=limits),
        reference,
    )


def json_target(rng, folder):
    path = folder / "d.schema.json"
    # Anything that parses has a place in this schema, so nothing is read as absent.
    schema = {"properties": {"a": {}, "a long key é": {}}, "additionalProperties": {}}
    path.write_text(json.dumps(schema))
    package = compile_and_import(folder / "fuzzed", path)
    values = [random_documents.any_value(rng) for _ in range(600)]
    records = [
        {"a": a, rng.choice(["a long key é", "b"]): b}
        for a, b in itertools.pairwise(values)
    ]
    seeds = [random_documents.spelled(rng, each).encode() for each in records]

    def is_one_record(data):
        """Reading accepts more than `json` does at a line's ends, and between records."""
        is_line = data[:1] + data[-1:] == b"{}" and not re.search(b"[\r\n]", data)
        try:
            return is_line and json.JSONDecoder().raw_decode(
                text := data.decode(errors="replace")
            )[1] == len(text)
        except ValueError:
            return is_line

    def read(inputs):
        lines = [each if is_one_record(each) else b"{}" for each in inputs]
        # After enough sound lines to be taken for JSON Lines in UTF-8.
        batch = package.load(b"{}\n" * 2048 + b"\n".join(lines), on_error="skip")
        errors = {each.index - 2048: each.error for each in batch.skipped}
        records = iter(batch[2048:].to_records())
        return [errors[i] if i in errors else next(records) for i in range(len(inputs))]

    def reference(data):
        if not is_one_record(data):
            return UNKNOWN
        try:
            record = random_documents.as_loaded(json.loads(data.decode()))
        except ValueError:
            return REFUSED
        return {
            k: v
            for k, v in record.items()
            if v is not None or k not in schema["properties"]
        }

    return seeds, read, reference


def breaks_avro_rules(stream, schema, named):
    """Whether a value holds what the specification forbids and fastavro lets through.

    That is a negative index or length, an overlong or oversized number, a boolean above
    1; or more items than the limit, which fastavro would try to build.
    Or it is nested beyond the limit, which would overflow fastavro's stack.
    """
    items = 0

    def long(checked=True):
        value = 0
        for shift in range(0, 70, 7):
            (byte,) = take(1)
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                require(value < 2**64 or not checked)
                return (value >> 1) ^ -(value & 1)
        require(False)

    def index():
        value = long()
        require(value >= 0)
        return value

    def take(size):
        data = stream.read(min(size, 2**20))
        if len(data) < size:
            raise EOFError
        return data

    def require(condition):
        if not condition:
            raise RuleError

    def walk(part, depth):
        nonlocal items
        part = named.get(part, part) if isinstance(part, str) else part
        kind = random_avro.kind_of(part)
        if isinstance(part, list):
            walk(part[index()], depth)
        elif kind == "record":
            require(depth < MOST_DEPTH)
            for field in part["fields"]:
                walk(field["type"], depth + 1)
        elif kind in ("array", "map"):
            require(depth < MOST_DEPTH)
            while count := long():
                if count < 0:
                    long(checked=False)
                items += abs(count)
                require(items <= MOST_ITEMS)
                for _ in range(abs(count)):
                    if kind == "map":
                        # An entry is a record of its key and its value.
                        require(depth + 1 < MOST_DEPTH)
                        walk("bytes", depth)
                        walk(part["values"], depth + 2)
                    else:
                        walk(part["items"], depth + 1)
        elif kind in ("int", "long"):
            require(-(2**31) <= long() < 2**31 or kind == "long")
        elif kind in ("string", "bytes"):
            take(index())
        elif kind == "enum":
            index()
        elif kind == "boolean":
            require(take(1)[0] < 2)
        else:
            take(
                part["size"]
                if kind == "fixed"
                else {"float": 4, "double": 8, "null": 0}[kind]
            )

    try:
        walk(schema, 0)
    except (EOFError, IndexError, RuleError) as stop:
        return isinstance(stop, RuleError)
    return False


def nesting(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return 1 + max(map(nesting, value), default=0)
    return 0


def verdict(result, expected):
    if expected is UNKNOWN:
        return "the reference cannot show it"
    if isinstance(result, Exception):
        # The kernel also counts a level for each union that it boxes.
        if f"nesting is over the limit of {MOST_DEPTH};" in str(result) and (
            nesting(expected) > MOST_DEPTH // 3
        ):
            return "too deep"
        return {id(REFUSED): "both refuse", id(FORBIDDEN): "forbidden"}.get(
            id(expected), "DISAGREE"
        )
    is_record = expected is not REFUSED and expected is not FORBIDDEN
    return (
        "same record"
        if is_record and comparable(result) == comparable(expected)
        else "DISAGREE"
    )


def main(name, count, seed="0"):
    warnings.simplefilter("ignore")
    rng, verdicts = random.Random(int(seed)), collections.Counter()
    target = {"protobuf": protobuf_target, "avro": avro_target, "json": json_target}[
        name
    ]
    schemas = min(SCHEMAS, -(-int(count) // (4 * BATCH)))
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(schemas):
            seeds, read, reference = target(rng, Path(folder))
            for _ in range(-(-int(count) // (schemas * BATCH))):
                inputs = [mutated(rng, rng.choice(seeds), seeds) for _ in range(BATCH)]
                for data, result in zip(inputs, read(inputs), strict=True):
                    found = verdict(result, reference(data))
                    verdicts[found] += 1
                    if found == "DISAGREE" and verdicts[found] <= 10:
                        shown = data.hex(" "), result, reference(data)
                        print(*(str(each)[:300] for each in shown), sep="\n  ")
    print(json.dumps(verdicts))
    return 1 if verdicts["DISAGREE"] else 0


if __name__ == "__main__":
    raise SystemExit(main(*sys.argv[1:]))
