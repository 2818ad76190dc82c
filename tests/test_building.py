"""Many chunks in one buffer of columns, against the references and against one chunk."""

import io
import json
import random

import fastavro
import numpy as np
import pytest

from benchmarks import shop
from benchmarks.reference import comparable

from . import random_avro, random_protobuf
from .conftest import delimited, slow_but


@pytest.fixture
def small_chunks(monkeypatch):
    def shrink(package, size):
        reading = f"{package.__name__.partition('.')[0]}._runtime.formats"
        for name in ("decoder", "reader", "protobuf.framing"):
            monkeypatch.setattr(f"{reading}.{name}.CHUNK_BYTES", size, raising=False)
        monkeypatch.setattr(f"{reading}.files._PIECE", size)

    return shrink


def arrays_of(column):
    for part in vars(column).values():
        if isinstance(part, np.ndarray):
            yield part
        elif part is not None:
            yield from arrays_of(part)


def arrays_in(batch):
    return [a for each in batch.examples.forest.columns for a in arrays_of(each)]


def customers(count):
    rng, message = random.Random(0), shop.message_class()
    return [message(**shop.customer(rng)).SerializeToString() for _ in range(count)]


@pytest.mark.parametrize("seed", slow_but([0], range(4)))
def test_protobuf_records_do_not_depend_on_their_neighbours(
    build, tmp_path, small_chunks, seed
):
    rng, path = random.Random(seed), tmp_path / "m.proto"
    path.write_text(random_protobuf.random_schema(rng, ["proto2", "proto3"][seed % 2]))
    package = build.files(path, "--root", "p.M")
    descriptor = package.load.__self__.message.DESCRIPTOR
    payloads = [random_protobuf.random_wire(rng, descriptor) for _ in range(300)]
    options = {"on_error": "skip", "allow_unknown_fields": True}
    alone = [package.load([each], format="single", **options) for each in payloads]
    kept = [each for each, batch in zip(payloads, alone, strict=True) if len(batch)]
    (file := tmp_path / "m.pb").write_bytes(delimited(kept))
    small_chunks(package, 2048)

    together = package.load(file, format="delimited", **options)

    expected = [record for batch in alone for record in batch.to_records()]
    assert comparable(together.to_records()) == comparable(expected)


@pytest.mark.parametrize("seed", slow_but([0], range(4)))
def test_avro_blocks_agree_with_fastavro(build, tmp_path, small_chunks, seed):
    rng, path = random.Random(seed), tmp_path / "r.avsc"
    schema = random_avro.random_schema(rng, logical=False)
    path.write_text(json.dumps(schema))
    package, named = build.files(path), random_avro.definitions(schema)
    options = {"return_record_name": True, "return_record_name_override": True}
    payloads = [random_avro.random_datum(rng, schema, named) for _ in range(300)]
    records = [
        fastavro.schemaless_reader(io.BytesIO(each), schema, **options)
        for each in payloads
    ]
    with (file := tmp_path / "r.avro").open("wb") as stream:
        fastavro.writer(stream, schema, records, sync_interval=200)
    with file.open("rb") as stream:
        expected = list(fastavro.reader(stream, **options))
    small_chunks(package, 2048)

    assert comparable(package.load(file).to_records()) == comparable(expected)


@pytest.mark.parametrize("order", ["steady", "growing", "shrinking"])
def test_columns_are_plain_arrays_with_little_to_spare(
    build, tmp_path, small_chunks, order
):
    package, payloads = build.files(shop.PROTO), customers(400)
    # Unknown fields take room in the file, and none in the columns.
    padding = [b"\xfa\x07\x7f" + bytes(127)] * 3000
    payloads = {"growing": padding + payloads, "shrinking": payloads + padding}.get(
        order, payloads
    )
    (file := tmp_path / "shop.pb").write_bytes(delimited(payloads))
    options = {"allow_unknown_fields": True}
    expected = arrays_in(package.load(payloads, **options))
    small_chunks(package, 1 << 15)

    found = arrays_in(package.load(file, format="delimited", **options))

    for array, other in zip(found, expected, strict=True):
        np.testing.assert_array_equal(array, other, strict=True)
        assert array.flags.carray
    owners = {
        id(a): a for a in (each if each.base is None else each.base for each in found)
    }
    assert sum(a.nbytes for a in owners.values()) < 1.4 * sum(a.nbytes for a in found)
