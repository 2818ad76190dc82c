"""Every framing and compression, told apart by content."""

import bz2
import gzip
import io
import json
import lzma
import random
import struct
import zlib
from types import SimpleNamespace

import fastavro
import pytest
import torch
from google.protobuf import json_format, text_format

from schemac.runtime.formats.files import zstd

from .conftest import array, container, delimited, record, varint

RECORDS = [{"n": n, "name": f"é{n}", "tags": ["a"] * (n % 3)} for n in range(1, 41)]
FILES = 1500
AVRO = record(n="int", name="string", tags=array("string"))
PROTO = (
    "message A {} message M { int32 n = 1; string name = 2; repeated string tags = 3; }"
)


def crc(data):
    value = 0xFFFFFFFF
    for byte in data:
        value ^= byte
        for _ in range(8):
            value = value >> 1 ^ 0x82F63B78 * (value & 1)
    return value ^ 0xFFFFFFFF


def tfrecord(payloads):
    def checked(data):
        value = crc(data)
        return data + struct.pack(
            "<I", ((value >> 15 | value << 17) + 0xA282EAD8) % 2**32
        )

    return b"".join(
        checked(struct.pack("<Q", len(each))) + checked(each) for each in payloads
    )


def datum(value, schema=AVRO):
    stream = io.BytesIO()
    fastavro.schemaless_writer(stream, schema, value)
    return stream.getvalue()


@pytest.fixture(scope="module")
def proto(build):
    return build.proto(PROTO)


@pytest.fixture(scope="module")
def avro(build):
    return build.avro(AVRO)


@pytest.fixture(scope="module")
def messages(proto):
    message = proto.message()
    return [message(**each) for each in RECORDS]


@pytest.fixture(scope="module")
def payloads(messages):
    return [each.SerializeToString() for each in messages]


def test_the_checksum_used_here_is_crc32c():
    assert crc(b"123456789") == 0xE3069283


@pytest.mark.parametrize("compress", [bytes, gzip.compress, zstd.compress])
def test_protobuf_formats(proto, messages, payloads, compress):
    lines = [json_format.MessageToJson(each, indent=None) for each in messages]
    files = {
        delimited(payloads): RECORDS,
        tfrecord(payloads): RECORDS,
        "\n".join(lines).encode(): RECORDS,
        payloads[4]: RECORDS[4:5],
        b"\0\0\0\0\1\2\2" + payloads[4]: RECORDS[4:5],
        json_format.MessageToJson(messages[4]).encode(): RECORDS[4:5],
        text_format.MessageToString(messages[4]).encode(): RECORDS[4:5],
        b"": [],
    }

    for content, expected in files.items():
        assert proto.load(compress(content)).to_records() == expected


@pytest.mark.parametrize(
    "codec", ["null", "deflate", "snappy", "bzip2", "xz", "zstandard"]
)
def test_avro_codecs(avro, codec):
    file = container(AVRO, RECORDS, codec=codec, sync_interval=50)

    assert avro.load(file).to_records() == RECORDS
    assert avro.load(gzip.compress(file)).to_records() == RECORDS


def test_avro_single_objects(avro):
    def framed(schema, value):
        canonical = fastavro.schema.to_parsing_canonical_form(schema)
        fingerprint = bytes.fromhex(
            fastavro.schema.fingerprint(canonical, "CRC-64-AVRO")
        )
        return b"\xc3\x01" + fingerprint + datum(value, schema)

    other = record(tags=array("string"), name="string", n="int")

    assert avro.load(framed(AVRO, RECORDS[0])).to_records() == RECORDS[:1]
    assert avro.load([framed(AVRO, each) for each in RECORDS]).to_records() == RECORDS
    with pytest.raises(avro.DataError, match="fingerprint"):
        avro.load(framed(other, RECORDS[0]))
    data = avro.load([framed(other, RECORDS[0])], writer_schema=lambda _: other)
    assert data.to_records() == RECORDS[:1]


def test_confluent_avro_frames(avro):
    schemas = {
        1: AVRO,
        258: record(name="string", x="double", n="int", tags=array("string")),
    }
    frames = [
        b"\0" + key.to_bytes(4, "big") + datum(each | {"x": 1.0}, schemas[key])
        for each, key in zip(RECORDS, [1, 1, 258, 1] * 10, strict=True)
    ]

    assert avro.load(frames, writer_schema=schemas.get).to_records() == RECORDS
    with pytest.raises(
        avro.DataError, match="record 3, byte 1: no writer schema .* 258"
    ):
        avro.load(frames, writer_schema={1: AVRO}.__getitem__)


def test_confluent_protobuf_frames(proto):
    second, first = bytes.fromhex("00 00 00 00 01 02 02 08 07"), bytes.fromhex(
        "00 00 00 00 01 00 08 07"
    )
    reordered = "// message A {\nmessage M { enum E { Z = 0; } } message A {}"

    assert proto.load([second]).to_records()[0]["n"] == 7
    with pytest.raises(proto.DataError, match="holds A, not M"):
        proto.load([first])
    assert len(proto.load([first], writer_schema=lambda _: reordered)) == 1


def test_a_file_that_reads_two_ways_is_not_guessed_at(build):
    package = build.proto("message M { string s = 1; }")
    # A record of 10 bytes starts with the tag of field 1, and its own tag is then a length.
    both = delimited([b"\x0a\x08abcdefgh", b""])

    with pytest.raises(
        package.DataError, match="both as 'delimited' and as 'single'|both as 'single'"
    ):
        package.load(both)
    assert package.load(both, format="delimited").to_records() == [
        {"s": "abcdefgh"},
        {"s": ""},
    ]


def test_a_printable_binary_message_is_not_taken_for_text(build):
    package = build.proto("message M { string s = 1; }")

    assert package.load(b"\x0a\x7b" + b"x" * 0x7B).to_records() == [{"s": "x" * 0x7B}]


def test_four_byte_lengths_are_not_taken_for_empty_records(proto, payloads):
    file = b"".join(struct.pack(">I", len(each)) + each for each in payloads)

    with pytest.raises(proto.DataError, match="four-byte lengths"):
        proto.load(file)


@pytest.mark.parametrize("kind", ["proto", "avro"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"]
)
def test_json_as_people_save_it(request, kind, encoding):
    package = request.getfixturevalue(kind)
    lines = [json.dumps(each, ensure_ascii=False) for each in RECORDS]
    texts = [
        "\r\n".join(lines),
        "\r".join(lines),
        "\n\n" + "\n  \n".join(lines) + "\n\n",
        json.dumps(RECORDS),
        json.dumps(RECORDS, indent=2),
        "[\n" + ",\n".join(lines) + "\n]",
        "\n".join(json.dumps(each, indent=2) for each in RECORDS),
    ]

    for text in texts:
        assert package.load(text.encode(encoding)).to_records() == RECORDS


def test_json_in_a_legacy_encoding_says_so(proto):
    with pytest.raises(proto.DataError, match="line 1: the text is not valid .* UTF-8"):
        proto.load('{"name": "café"}'.encode("cp1252"))


def test_folders_globs_lists_and_open_files(proto, payloads, tmp_path):
    (tmp_path / "day[1]").mkdir()
    names = ["day[1]/a.pb", "day[1]/b.pb", "z.pb"]
    for name, part in zip(
        names, (payloads[:9], payloads[9:30], payloads[30:]), strict=True
    ):
        (tmp_path / name).write_bytes(delimited(part))
    (tmp_path / "_SUCCESS").write_text("done")
    (tmp_path / ".z.pb.crc").write_text("crc")

    for source in (
        tmp_path,
        f"{tmp_path}/**/*.pb",
        [tmp_path / each for each in names],
    ):
        assert proto.load(source).to_records() == RECORDS
    with (tmp_path / "z.pb").open("rb") as file:
        assert proto.load(file).to_records() == RECORDS[30:]
    with pytest.raises(proto.DataError, match=r"no such file; did you mean '.*/z\.pb'"):
        proto.load(tmp_path / "zz.pb")
    with pytest.raises(proto.DataError, match="no file matches"):
        proto.load(tmp_path / "*.avro")


def test_records_that_span_chunks(proto):
    records = [
        {"n": n, "name": "x" * size, "tags": []}
        for n, size in enumerate([10, 3_000_000, *[70_000] * 40])
    ]
    message = proto.message()
    file = delimited([message(**each).SerializeToString() for each in records])

    assert proto.load(gzip.compress(file, 1)).to_records() == records


def test_stream_fills_batches_across_files(proto, payloads):
    files = [io.BytesIO(delimited(part)) for part in (payloads[:10], payloads[10:])]

    batches = list(proto.stream(files, batch_size=16))

    assert [len(each) for each in batches] == [16, 16, 8]
    assert [r for each in batches for r in each.to_records()] == RECORDS


def test_indexing(proto, payloads):
    data = proto.load(payloads)
    mask = [each["n"] % 7 == 0 for each in RECORDS]

    assert data[::-3].to_records() == RECORDS[::-3]
    assert data[-1].to_records() == RECORDS[-1:]
    assert data[torch.tensor([5, -40])].to_records() == [RECORDS[5], RECORDS[0]]
    assert data[mask].to_records() == RECORDS[6::7]
    assert data[[]].to_records() == []
    with pytest.raises(IndexError):
        data[[40]]
    with pytest.raises(TypeError):
        data[[1.5]]


def test_two_dataloader_workers_give_each_record_once(proto, payloads):
    loader = torch.utils.data.DataLoader(
        proto.load(payloads[:3]), batch_size=None, num_workers=2
    )

    assert [r for each in loader for r in each.to_records()] == RECORDS[:3]


@pytest.fixture(scope="module")
def wide(build):
    return build.proto(
        "message M { string text = 1; int64 n = 2; float f = 3; M next = 5; }"
    )


def test_a_newer_schemas_fields_do_not_hide_the_format(wide):
    newer = bytes.fromhex("10 01 a0 06 01 a8 06 01")

    for file, count in ((delimited([newer] * 50), 50), (newer, 1)):
        data = wide.load(file, allow_unknown_fields=True)
        assert [each["n"] for each in data.to_records()] == [1] * count


@pytest.mark.filterwarnings("ignore")
def test_random_files_are_never_misread(wide):
    rng, message, refused = random.Random(0), wide.message(), 0

    def payload(newer, depth=0):
        made = message()
        if rng.random() < 0.7:
            made.text = "".join(
                rng.choices('ab {"\n:1', k=rng.choice([1, 8, 30, 121, 300]))
            )
        if rng.random() < 0.7 or not made.text:
            made.n = 1 + rng.getrandbits(rng.choice([3, 14, 40]))
        if rng.random() < 0.3:
            made.f = rng.random()
        if depth < 2 and rng.random() < 0.3:
            made.next.MergeFromString(payload(newer, depth + 1))
        extra = [varint(rng.randrange(6, 200) << 3) + b"\x01" for _ in range(newer)]
        return made.SerializeToString() + b"".join(extra)

    for _ in range(FILES):
        newer, count = rng.choice([0, 0, 1, 5]), rng.choice([0, 0, 1, 2, 5, 40])
        payloads = [payload(newer) for _ in range(count or 1)]
        file = delimited(payloads) if count else payloads[0]
        try:
            records = wide.load(file).to_records()
        except wide.DataError as error:
            assert "reads both" in str(error), file.hex()
            refused += 1
        else:
            assert records == wide.load(payloads).to_records(), file.hex()
        if count >= 5:
            with pytest.raises(wide.DataError):
                wide.load(file[:-1])
    assert refused < FILES / 100


def test_printable_records_are_not_taken_for_text(wide):
    message = wide.message()
    braces = delimited([message(text="a" * 121).SerializeToString()] * 200)
    words = delimited([message(text="word " * 10).SerializeToString()] * 200)

    assert len(wide.load(braces)) == 200
    with pytest.raises(wide.DataError, match="record 200, .* the file ends"):
        wide.load(words[:-3])


@pytest.mark.parametrize("prefix", [4, 5])
def test_four_byte_lengths_with_few_empty_or_cut_frames(proto, payloads, prefix):
    def frames(parts):
        return b"".join(len(each).to_bytes(prefix, "big") + each for each in parts)

    for file in (
        frames(payloads[:1]),
        frames([payloads[0], b"", payloads[1]]),
        frames(payloads[:2])[:-2],
        frames(payloads[:5])[:-2],
    ):
        with pytest.raises(proto.DataError, match="four-byte lengths"):
            proto.load(file, on_error="skip")


@pytest.mark.parametrize("first", [b"n: 1", b"n: 0", b"n: 1\n---", b"typo {}\nn: 1"])
def test_a_text_file_holds_one_message(proto, first):
    with pytest.raises(proto.DataError, match="'n' is set a second time"):
        proto.load(first + b'\n\nn: 2\nname: "b"\n', on_error="skip")


def test_one_text_message_may_repeat_a_name_elsewhere(wide):
    file = b'n: 1 # n: {\ntext: "} n: 2"\nnext <n: 3 next: { n: 4 }>'

    assert wide.load(file).to_records()[0]["next"]["next"]["n"] == 4


def test_allow_unknown_fields_covers_text_and_json(proto):
    for file, n in ((b"new { a: 1 }\nn: 3\n", 3), (b'{"new": 1}', 0)):
        assert proto.load(file, allow_unknown_fields=True).to_records()[0]["n"] == n


def test_zstd_may_start_with_a_skippable_frame(proto, payloads):
    file = b"\x50\x2a\x4d\x18\4\0\0\0abcd" + zstd.compress(delimited(payloads))

    assert proto.load(file).to_records() == RECORDS


@pytest.mark.parametrize(
    ("name", "module"), [("bzip2", bz2), ("xz", lzma), ("zlib", zlib)]
)
def test_other_compression_is_named(proto, avro, name, module):
    for package in (proto, avro):
        with pytest.raises(package.DataError, match=f"compressed with {name}"):
            package.load(module.compress(json.dumps(RECORDS).encode()), on_error="skip")


def test_joined_containers_are_read(avro):
    other = record(name="string", tags=array("string"), n="int")
    file = container(AVRO, RECORDS[:9]) + container(other, RECORDS[9:], codec="deflate")

    assert avro.load(file).to_records() == RECORDS


def test_a_json_array_may_be_larger_than_a_record(proto):
    records = [{"n": n, "name": "x" * 999, "tags": []} for n in range(3000)]

    data = proto.load(
        json.dumps(records).encode(), limits=proto.Limits(record_bytes=9999)
    )

    assert data.to_records() == records


def test_writer_schemas_from_a_mapping_or_a_registry(avro):
    frames = [b"\0\0\0\0\7" + datum(each) for each in RECORDS]
    found = SimpleNamespace(schema=SimpleNamespace(schema_str=json.dumps(AVRO)))

    client = SimpleNamespace(get_schema={7: found}.get)

    for hook in ({7: AVRO}, {7: {"schema": json.dumps(AVRO)}}, lambda _: found, client):
        assert avro.load(frames, writer_schema=hook).to_records() == RECORDS


@pytest.mark.parametrize("hook", [AVRO, PROTO, {7: object()}])
def test_a_writer_schema_of_the_wrong_kind_is_explained(proto, avro, hook):
    for package in (proto, avro):
        with pytest.raises(package.UsageError, match="^writer_schema (is|must give) a"):
            package.load([b"\0\0\0\0\7\0"], writer_schema=hook, on_error="skip")


def test_a_bad_first_single_object_costs_only_itself(avro):
    canonical = fastavro.schema.to_parsing_canonical_form(AVRO)
    mark = bytes.fromhex("c301" + fastavro.schema.fingerprint(canonical, "CRC-64-AVRO"))

    with pytest.warns(avro.DataWarning, match="skipped 1 bad record"):
        data = avro.load(
            [b"junk", *(mark + datum(r) for r in RECORDS)], on_error="skip"
        )
    assert data.to_records() == RECORDS


def test_a_message_that_is_also_text_is_not_guessed_at(wide):
    with pytest.raises(wide.DataError, match="both as 'single' and as 'text'"):
        wide.load(b"\n\tn: 123456")


def test_like_chunks_share_one_buffer(build):
    fields = "".join(f"string s{n} = {n};" for n in range(1, 13))
    reader = build.proto(f"message M {{ {fields} }}").loader.reader
    file = io.BytesIO(delimited([b"\n\24" + b"a" * 20]) * 200_000)
    file.listed_size = len(file.getvalue())

    assert len(list(reader.parts(file, *reader.options({}), merge=True))) == 1


def test_json_lines_of_any_length_are_json(build):
    package = build.proto(
        "message M { string id = 1; double x = 2; int32 n = 3; string s = 4; }"
    )
    rng = random.Random(0)

    for width in [*range(130)] * 4:
        records = [
            {"id": f"u{n:03}", "x": rng.choice([1.5, rng.random()]), "n": 1}
            | {"s": "a" * width}
            for n in range(rng.choice([1, 2, 5, 50]))
        ]
        for each in (records, [own | {"x": 1.5} for own in records]):
            text = "".join(json.dumps(own) + "\n" for own in each)
            assert package.load(text.encode()).to_records() == each
