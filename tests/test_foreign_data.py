"""Data that is not of the package's schema, or not framed as it seems, is refused."""

import io
import json
import random
import uuid
from types import SimpleNamespace

import fastavro
import pyarrow as pa
import pytest
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from .conftest import container, delimited, record, rows_of, varint
from .random_arrow import parquet

BOTH = pytest.mark.parametrize("on_error", ["raise", "skip"])


@pytest.fixture(scope="module")
def named(build):
    return build.proto("message M { string name = 1; int32 n = 2; }")


def messages(package, count, seed=0):
    rng, message = random.Random(seed), package.message()
    names = ["x" * rng.randrange(seed % 14, 14) for _ in range(count)]
    return [message(name=e, n=rng.randrange(1, 300)).SerializeToString() for e in names]


@BOTH
@pytest.mark.parametrize("count", [2, 3, 50, 5000])
def test_messages_back_to_back(named, count, on_error):
    for seed in range(10):
        data = b"".join(own := messages(named, count, seed))

        with pytest.raises(named.DataError, match="several messages|reads both"):
            named.load(data, on_error=on_error)
        (last,) = named.load(data, format="single").to_records()
        assert last["n"] == named.message().FromString(own[-1]).n


def test_the_branches_of_a_oneof_back_to_back(build):
    package = build.proto("message M { oneof o { int32 a = 1; int32 b = 2; } }")

    with pytest.raises(package.DataError, match="'o' is set twice"):
        package.load(b"\x08\x01\x10\x02")


@pytest.mark.parametrize("count", [1, 2, 50])
@pytest.mark.parametrize("frame", [bytes, lambda each: delimited([each])])
def test_a_newline_after_each_record(named, count, frame):
    for seed in range(28):
        data = b"".join(frame(each) + b"\n" for each in messages(named, count, seed))

        with pytest.raises(named.DataError, match="newline"):
            named.load(data)


def test_newlines_are_never_skipped_as_damage(named):
    records = [b"\n\4abcd\x10" + bytes([n]) for n in range(1, 50)]

    with pytest.raises(named.DataError, match="newline"):
        named.load(b"".join(delimited([e]) + b"\n" for e in records), on_error="skip")


def test_a_newline_after_a_record_in_memory(named, build):
    avro = build.avro(record(a="int"))

    for package, data in ((named, b"\x10\x07\n"), (avro, b"\x04\n")):
        for source in (data, [data]):
            with pytest.raises(package.DataError, match="newline.*kcat"):
                package.load(source)


@BOTH
def test_no_field_number_in_common(named, on_error):
    others = [b"\x38" + varint(n) + b"\x42\x02ab" for n in range(1000)]

    for source in (others, delimited(others), [b"\x10\x07", *others]):
        with pytest.raises(named.DataError, match="none of its field numbers"):
            named.load(source, on_error=on_error)
        with pytest.raises(named.DataError, match="none of its field numbers"):
            next(named.stream(source, on_error=on_error))


def test_a_newer_schema_still_loads(named):
    newer = [b"\x10\x07\x18\x01\x20\x01\x28\x01", b"\x18\x01"] * 20

    with pytest.warns(named.DataWarning, match="ignored 80 unknown fields"):
        data = named.load(delimited(newer))

    assert [each["n"] for each in data.to_records()] == [7, 0] * 20


@BOTH
def test_a_field_of_another_type(build, on_error):
    fields = "".join(f"int32 f{n} = {n};" for n in range(1, 41))
    package = build.proto(f"message M {{ {fields} }}")
    changed = b"".join(varint(n << 3) + b"\1" for n in range(1, 40)) + b"\xc2\x02\x01a"

    for source in ([changed] * 100, delimited([changed] * 100)):
        with pytest.raises(package.DataError, match="field f40: .*another type"):
            package.load(source, on_error=on_error)
    assert (
        package.load([changed], allow_unknown_fields=True).to_records()[0]["f40"] == 0
    )


@pytest.mark.filterwarnings("ignore:.*unknown field")
def test_a_maps_entry_with_a_new_field(build):
    package = build.proto("message M { map<string, int32> m = 5; }")

    data = package.load([bytes.fromhex("2a 07 0a 01 61 10 05 18 01")])

    assert data.to_records() == [{"m": {"a": 5}}]


def test_zeros_after_the_records(named):
    data = delimited(messages(named, 20)) + bytes(512)

    with pytest.raises(named.DataError, match="512 zero bytes"):
        named.load(data)
    assert len(named.load(data, format="delimited")) == 532


def test_a_file_is_read_once_under_all_its_names(named, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.jsonl").write_text('{"n": 1}\n')
    (tmp_path / "ab.jsonl").write_text('{"n": 2}\n')
    (tmp_path / "link").symlink_to("a.jsonl")
    names = ["a.jsonl", "a*.jsonl", "./a.jsonl", "link", tmp_path]

    assert [each["n"] for each in named.load(names).to_records()] == [1, 2]
    assert sum(map(len, named.Dataset(names))) == 2


PAYMENT = record("Payment", id="long", amount="long")


def raw(schema, value):
    fastavro.schemaless_writer(stream := io.BytesIO(), schema, value)
    return stream.getvalue()


@BOTH
@pytest.mark.parametrize("format_", [None, "confluent"])
def test_avro_frames_need_their_writers_schema(build, format_, on_error):
    package, value = build.avro(PAYMENT), {"id": 1, "amount": 250}
    schemas = {1: PAYMENT, 2: record("Payment", amount="long", id="long")}
    frames = [b"\0" + n.to_bytes(4) + raw(e, value) for n, e in schemas.items()]
    options = {"format": format_, "on_error": on_error}

    for source in (frames, frames[:1], frames[1]):
        with pytest.raises(package.DataError, match='writer_schema="own"'):
            package.load(source, **options)
    assert package.load(frames, writer_schema=schemas).to_records() == [value] * 2
    assert package.load(frames[0], writer_schema="own").to_records() == [value]


@BOTH
@pytest.mark.parametrize(
    "writer",
    [
        record("Login", id="long", ip="long"),
        record("Login", id="long"),
        record("topLevelRecord", id="long", ip="long"),
        record("Payment", a="long", b="long"),
    ],
)
def test_a_container_of_another_record(build, writer, on_error):
    package = build.avro(PAYMENT)
    data = container(writer, [{each["name"]: 1 for each in writer["fields"]}])

    with pytest.raises(package.DataError, match="too few of its fields"):
        package.load(data, on_error=on_error)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_container_that_a_tool_has_renamed(build):
    writer = record("topLevelRecord", AMOUNT=["long", "null"], id="long", day="int")

    data = build.avro(PAYMENT).load(
        container(writer, [{"id": 1, "AMOUNT": 2, "day": 3}])
    )

    assert data.to_records() == [{"id": 1, "amount": 2}]


@pytest.mark.filterwarnings("ignore:.*(unknown field|missing|no column)")
def test_documents_and_tables_that_share_only_a_name_or_two(build):
    package = build.avro(record(id="long", amount="long", payee="long"))
    login, unlabelled = {"id": 1, "ip": 2, "device": 3}, {"id": 1, "amount": 2, "ip": 3}

    def forms(row):
        table = pa.Table.from_pylist([row])
        return [row], table, parquet(table), table.to_pandas().to_csv().encode()

    for index, source in enumerate(forms(login)):
        with pytest.raises(
            package.DataError, match="hardly any of the names, such as 'ip'"
        ):
            package.load(source, format="csv" if index == 3 else None)
    for index, source in enumerate(forms(unlabelled)):
        assert len(package.load(source, format="csv" if index == 3 else None)) == 1


def test_a_container_of_a_union(build, tmp_path):
    kinds = [record("Opened", id="int"), record("Paid", id="int", sum="int"), record("Closed", id="int")]  # fmt: skip
    events = [
        ("Opened", {"id": 1}),
        ("Paid", {"id": 1, "sum": 5}),
        ("Closed", {"id": 1}),
    ]
    (path := tmp_path / "events.avro").write_bytes(container(kinds, events))

    assert build.files(path).load(path).to_records() == events


MONEY = record(
    "shop.Money", cents="long", currency=record("shop.Currency", code="string")
)
ORDER = {"total": {"cents": 5, "currency": {"code": "EUR"}}}


def test_a_registered_schema_with_references(build, command, tmp_path):
    package = build.avro(record("Order", total=MONEY), "--target", "total.cents")
    texts = {
        "shop.Currency": json.dumps(MONEY["fields"][1]["type"]),
        "shop.Money": json.dumps(record("shop.Money", cents="long", currency="shop.Currency")),
        "order": json.dumps(record("Order", total="shop.Money")),
    }  # fmt: skip
    client, references = SchemaRegistryClient.new_client({"url": "mock://refs"}), []
    for name, text in texts.items():
        number = client.register_schema(name, Schema(text, "AVRO", references))
        references = [SchemaReference(name, name, 1)]
    frame = b"\0" + number.to_bytes(4) + raw(record("Order", total=MONEY), ORDER)
    (tmp_path / "frame").write_bytes(frame)
    (tmp_path / "schemas").mkdir()
    for name, text in (texts | {number: texts["order"]}).items():
        (tmp_path / f"schemas/{name}.avsc").write_text(text)
    package.Model().calibrate(package.load([ORDER, {"total": ORDER["total"] | {"cents": 6}}])).save("m")  # fmt: skip

    for hook in (client, texts | {number: texts["order"]}):
        assert package.load([frame], writer_schema=hook).to_records() == [ORDER]
    flags = "-m", "m", "--writer-schemas", "schemas", "--keep", "total.cents"
    assert len(rows_of(command(package, "predict", "frame", *flags)[1])) == 1
    with pytest.raises(package.DataError, match="unknown type 'shop.Money'.*client"):
        package.load([frame], writer_schema={number: texts["order"]}, on_error="skip")


def with_header(serialize, value):
    """A message as a consumer has it, with its schema's GUID beside its value."""
    context = SerializationContext("topic", MessageField.VALUE, [])
    data = serialize(value, context)
    return SimpleNamespace(value=lambda: data, headers=lambda: context.headers)


def test_a_schemas_guid_in_a_header(build, named):
    client = SchemaRegistryClient.new_client({"url": "mock://guids"})
    settings = {"schema.id.serializer": header_schema_id_serializer}
    swapped = json.dumps(record("Payment", amount="long", id="long"))
    value = {"id": 1, "amount": 250}
    avro = with_header(AvroSerializer(client, swapped, conf=settings), value)
    message = named.message()
    protobuf = with_header(ProtobufSerializer(message, client, settings), message(n=7))
    package = build.avro(PAYMENT)

    assert package.load([avro], writer_schema=client).to_records() == [value]
    for hook in (None, client):
        data = named.load([protobuf], writer_schema=hook)
        assert data.to_records() == [{"name": "", "n": 7}]
    with pytest.raises(package.DataError, match="pass the messages whole"):
        package.load([avro.value()], writer_schema=client, format="confluent")


def test_apicurios_id_in_a_header(build):
    value = {"id": 1, "amount": 250}
    headers = [("apicurio.value.globalId", (9).to_bytes(8))]
    message = SimpleNamespace(value=raw(PAYMENT, value), headers=headers)

    data = build.avro(PAYMENT).load([message], writer_schema={9: PAYMENT})

    assert data.to_records() == [value]


@BOTH
@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("Glue", b"\3\0" + uuid.UUID(int=2**100).bytes),
        ("Apicurio", b"\0" + (9).to_bytes(8)),
    ],
)
def test_other_registries_are_named(build, named, name, header, on_error):
    for package, body in ((build.avro(PAYMENT), b"\2\4"), (named, b"\x10\x07")):
        for source in ([header + body] * 3, header + body):
            with pytest.raises(package.DataError, match=name):
                package.load(source, on_error=on_error)


ENVELOPE = """syntax = "proto3"; message Envelope {
  map<string, string> m = 1;
  message Created { int32 id = 1; } message Deleted { int32 id = 1; }
}"""


@pytest.mark.parametrize("hook", [None, lambda _: ENVELOPE])
def test_serializers_number_nested_messages_differently(build, hook):
    created, deleted = (
        build.proto(ENVELOPE, "--root", e) for e in ("Created", "Deleted")
    )
    client = SchemaRegistryClient.new_client({"url": "mock://nested"})
    context = SerializationContext("topic", MessageField.VALUE)
    frames = {
        package: ProtobufSerializer(own := package.message(), client)(
            own(id=7), context
        )
        for package in (created, deleted)
    }
    from_java = b"\0\0\0\0\1" + b"\4\0\0" + b"\x08\x07"

    def load(package, frame, **options):
        return package.load([frame], writer_schema=hook, **options).to_records()

    for package in (created, deleted):
        with pytest.raises(
            package.DataError, match="Created with --format confluent-python"
        ):
            load(package, frames[created], on_error="skip")
    with pytest.raises(deleted.DataError, match="holds Envelope.Created"):
        load(deleted, frames[created], format="confluent-python")
    assert load(created, frames[created], format="confluent-python") == [{"id": 7}]
    assert load(deleted, frames[deleted]) == load(created, from_java) == [{"id": 7}]
