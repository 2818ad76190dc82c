"""Random schemas and records: the loader against protobuf and fastavro."""

import io
import random

import fastavro
import pytest
import torch

from benchmarks.reference import comparable, plain, read_avro

from . import random_avro, random_protobuf
from .conftest import delimited, slow_but

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*unknown field"),
    pytest.mark.usefixtures("formatted"),
]


def check_batch(package, data, expected, rng):
    assert comparable(data.to_records()) == comparable(expected)
    picks = [rng.randrange(len(expected)) for _ in range(20)]
    assert comparable(data[picks].to_records()) == comparable(
        [expected[i] for i in picks]
    )

    model = package.Model().calibrate(data).eval()
    together = model.embed(data)
    assert together.isfinite().all()
    torch.testing.assert_close(
        model.embed(data[picks]), together[picks], rtol=1e-3, atol=1e-3
    )


@pytest.mark.parametrize("syntax", ["proto2", "proto3", "editions"])
@pytest.mark.parametrize("seed", slow_but([0], range(8)))
def test_protobuf(build, syntax, seed):
    rng = random.Random(f"{syntax}{seed}")
    package = build.proto(random_protobuf.random_schema(rng, syntax), "--root", "p.M")
    message = package.message()
    payloads = [
        random_protobuf.random_wire(rng, message.DESCRIPTOR) for _ in range(150)
    ]
    messages = [random_protobuf.parsed(message, each) for each in payloads]
    expected = [plain(each) for each in messages]

    check_batch(package, package.load(payloads), expected, rng)
    streamed = package.stream(io.BytesIO(delimited(payloads)), 64, format="delimited")
    assert comparable([r for b in streamed for r in b.to_records()]) == comparable(
        expected
    )
    for source in (messages, expected):
        assert comparable(package.load(source).to_records()) == comparable(expected)


@pytest.mark.parametrize("seed", slow_but(range(4), range(30)))
def test_avro(build, seed):
    rng = random.Random(seed)
    schema = random_avro.random_schema(rng)
    package, named = build.avro(schema), random_avro.definitions(schema)
    payloads = [random_avro.random_datum(rng, schema, named) for _ in range(80)]
    file = random_avro.container_of(schema, payloads)
    expected = read_avro(io.BytesIO(file))

    check_batch(package, package.load(file), expected, rng)
    raw = package.load(payloads, format="raw")
    assert comparable(raw.to_records()) == comparable(expected)
    assert comparable(package.load(expected).to_records()) == comparable(expected)


@pytest.mark.parametrize("seed", slow_but(range(4), range(30)))
def test_avro_resolution(build, seed):
    rng = random.Random(seed)
    writer = random_avro.random_schema(rng, logical=False)
    reader, named = random_avro.evolved(rng, writer), random_avro.definitions(writer)
    payloads = [random_avro.random_datum(rng, writer, named) for _ in range(80)]
    file = random_avro.container_of(writer, payloads)

    records = build.avro(reader).load(file).to_records()

    # fastavro cannot name a union's records when the two schemas define them elsewhere.
    expected = list(fastavro.reader(io.BytesIO(file), reader))
    assert comparable(without_names(records)) == comparable(expected)


def without_names(value):
    if isinstance(value, dict):
        return {key: without_names(item) for key, item in value.items()}
    if isinstance(value, list):
        return [without_names(item) for item in value]
    return without_names(value[1]) if isinstance(value, tuple) else value
