"""Damaged and hostile input: a located error, or with "skip", an exact account."""

import gzip
import json
import tracemalloc
import warnings

import pytest

from schemac.runtime.formats.files import zstd

from .conftest import array, container, delimited, record, varint
from .random_avro import container_of, long
from .test_files import tfrecord

GOOD = bytes.fromhex("08 01 12 04 0a 02 6f 6b")
BAD_TEXT = bytes.fromhex("08 01 12 04 0a 02 6f ff")
ROWS = [{"a": n, "s": f"row {n}"} for n in range(30)]
PAIR = record(a="int", s="string")


@pytest.fixture(scope="module")
def proto(build):
    return build.proto(
        "message I { string s = 1; } message M { int32 n = 1; repeated I items = 2; M next = 3; }"
    )


@pytest.fixture(scope="module")
def avro(build):
    return build.avro(PAIR)


def skipping(package, source, **options):
    with pytest.warns(package.DataWarning, match="skipped"):
        data = package.load(source, on_error="skip", **options)
    return data, [(each.index, each.count) for each in data.skipped]


def test_an_error_names_file_record_byte_and_field(proto, tmp_path):
    path = tmp_path / "in.pb"
    path.write_bytes(delimited([GOOD, GOOD, BAD_TEXT]))

    with pytest.raises(proto.DataError) as caught:
        proto.load(path)

    assert (
        str(caught.value)
        == f"{path}: record 3, byte 23, field items.s: the string is not valid UTF-8"
    )


def test_a_short_avro_record_is_named(build):
    package = build.avro(record(a="int", b="int"))

    with pytest.raises(
        package.DataError, match="record 2, byte 1, field b: the record ends"
    ):
        package.load([b"\x02\x04", b"\x02", b"\x06\x08"])


def test_an_avro_error_gives_the_offset_in_the_file(avro):
    file = container(PAIR, ROWS).replace(b"row 7", b"row \xff")

    with pytest.raises(avro.DataError) as caught:
        avro.load(file)

    error = caught.value
    assert (error.record, error.path, file[error.offset + 1 :][:5]) == (
        8,
        "s",
        b"row \xff",
    )


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("kind", ["delimited", "tfrecord", "container"])
def test_no_cut_gives_a_quietly_shorter_data_set(proto, avro, kind, compress):
    package = avro if kind == "container" else proto
    frame = {
        "delimited": lambda n: delimited([GOOD] * n),
        "tfrecord": lambda n: tfrecord([GOOD] * n),
        "container": lambda n: container(
            PAIR, ROWS[:n], sync_interval=1, sync_marker=bytes(16)
        ),
    }[kind]
    file = compress(frame(3))
    # A cut between two records leaves a sound file, and no format can show it.
    boundaries = {len(frame(n)) for n in range(4)} if compress is bytes else set()
    # Two bytes can be a whole message: here, the length 8 is also the first field's tag.
    boundaries.add(2 * (compress is bytes))

    for size in set(range(1, len(file))) - boundaries:
        with pytest.raises(package.DataError):
            package.load(file[:size])


def test_skip_accounts_for_every_record(proto):
    file = delimited([BAD_TEXT, GOOD, GOOD, b"\x12\x05", BAD_TEXT, GOOD]) + b"\x09\x08"

    data, skipped = skipping(proto, file)

    assert data.to_records() == [{"n": 1, "items": [{"s": "ok"}]}] * 3
    assert skipped == [(0, 1), (3, 1), (4, 1), (6, 1)]


def test_tfrecord_checksums_are_verified(proto):
    file = bytearray(tfrecord([GOOD] * 3))
    file[24 + 13] ^= 2

    with pytest.raises(
        proto.DataError, match="record 2, byte 24: the record's checksum"
    ):
        proto.load(file)
    data, skipped = skipping(proto, file)
    assert (len(data), skipped) == (2, [(1, 1)])


def test_a_bad_avro_value_costs_only_its_record(avro):
    data, skipped = skipping(avro, container(PAIR, ROWS).replace(b"row 7", b"row \xff"))

    assert (data.to_records(), skipped) == (ROWS[:7] + ROWS[8:], [(7, 1)])


@pytest.mark.parametrize("codec", ["null", "snappy", "xz"])
def test_a_broken_avro_block_costs_only_that_block(avro, codec):
    marker = bytes(range(16))
    blocks = [
        container(PAIR, ROWS[i : i + 10], codec=codec, sync_marker=marker).split(marker)
        for i in (0, 10, 20)
    ]
    header, (first, second, third) = blocks[0][0], (each[1] for each in blocks)

    for broken in (second[:20] + second[23:], second[:3] + b"\xf0" * 9 + second[12:]):
        data, skipped = skipping(avro, marker.join([header, first, broken, third, b""]))
        assert (data.to_records(), skipped) == (ROWS[:10] + ROWS[20:], [(10, 10)])


def test_a_bad_json_line_costs_only_itself(proto):
    text = b'{"n": 1\n{"n": 2}\n\n{"n": "x"}\n{"n": 4}\n'

    data, skipped = skipping(proto, text)

    assert ([each["n"] for each in data.to_records()], skipped) == (
        [2, 4],
        [(0, 1), (2, 1)],
    )
    assert str(data.skipped[1].error).startswith("input: record 3, line 4, field n:")


def test_unknown_fields_are_counted_at_every_depth(proto):
    newer = bytes.fromhex("08 01 12 04 0a 00 28 01 78 01")

    with pytest.warns(proto.DataWarning, match="ignored 4 unknown fields"):
        assert len(proto.load([newer, newer])) == 2
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        proto.load([newer], allow_unknown_fields=True)


def test_another_message_type_is_noticed_below_the_top(proto):
    # Field 2 is a message in both types, but its field 1 is a number in this one.
    foreign = delimited([bytes.fromhex("12 02 08 01") * 5] * 4)

    with pytest.raises(proto.DataError, match="field items.s: .* another type"):
        proto.load(foreign)
    assert len(proto.load(foreign, allow_unknown_fields=True)) == 4


def nested(depth):
    data = b""
    for _ in range(depth):
        data = b"\x1a" + varint(len(data)) + data
    return data


def test_depth_is_limited_and_the_limit_adjustable(proto):
    deep = proto.load([nested(1500)])
    assert len(deep.table(proto.loader.M)) == 1501
    assert len(deep.to_records()) == 1
    assert proto.Model().embed(deep).isfinite().all()

    with pytest.raises(
        proto.DataError, match=r"over the limit of 10,000.*--limit depth=N"
    ):
        proto.load([nested(10_001)])
    assert len(proto.load([nested(10_001)], limits=proto.Limits(depth=20_000))) == 1


def test_a_first_record_beyond_a_limit_does_not_hide_the_format(build, proto):
    deep, many = nested(10_001), b"\x0a" + varint(20_000_001) + b"\1" * 20_000_001
    numbers = build.proto("message M { repeated int32 r = 1; }")
    chain = build.avro(record(next=["null", "R"]))
    links = b"\2" * 10_001 + b"\0"

    for package, source, limit in (
        (proto, deep, "depth"),
        (numbers, many, "items"),
        (numbers, delimited([many]), "items"),
        (chain, links, "depth"),
        (chain, b"\0\0\0\0\1" + links, "depth"),
    ):
        with pytest.raises(package.DataError, match=f"--limit {limit}=N"):
            package.load(source, writer_schema="own" if not source[0] else None)
    data, skipped = skipping(proto, delimited([nested(10_005), GOOD]))
    assert (len(data), skipped) == (1, [(0, 1)])


def test_huge_claims_are_refused_in_little_memory(build, proto, avro):
    nulls, empty = build.avro(record(a=array("null"))), build.avro(record())
    ints = build.avro(record(a=array("int")))
    header = container(record(), [], sync_marker=bytes(16))
    claims = [
        (nulls, [long(2**40)], "number of items"),
        (nulls, [long(-(2**63)) + long(0)], "number of items"),
        (ints, [long(10**7) + b"\x02"], "ends in the middle"),
        (empty, header + long(2**40) + long(0) + bytes(16), "take no bytes"),
        (avro, [b"\x02" + long(2**40)], "ends in the middle"),
        (avro, container_of(PAIR, [])[:-18] + long(1) + long(2**40), "block's size"),
        (proto, delimited([GOOD]) + varint(2**40), "record's size"),
        (proto, [b"\x12" + varint(2**63)], "ends in the middle"),
    ]
    for package, source, reason in claims:
        with pytest.raises(package.DataError):
            package.load(source)
        tracemalloc.start()
        with pytest.raises(package.DataError, match=reason):
            package.load(source)
        assert tracemalloc.get_traced_memory()[1] < 20 * 2**20
        tracemalloc.stop()


def test_decompression_bombs_are_refused(proto, avro):
    limits = proto.Limits(decompressed_bytes=2**20, record_bytes=2**22)
    block = container(PAIR, [{"a": 1, "s": "x" * 2**23}], codec="deflate")

    for on_error in ("raise", "skip"):
        with pytest.raises(
            proto.DataError, match="decompressed size is over the limit"
        ):
            proto.load(gzip.compress(bytes(2**25)), limits=limits, on_error=on_error)
    with pytest.raises(avro.DataError, match="decompressed size is over the limit"):
        avro.load(block, limits=limits)
    assert len(avro.load(block)) == 1


def test_the_wrong_format_says_so(proto, avro):
    with pytest.raises(proto.DataError, match="this is an Avro file"):
        proto.load(container(PAIR, ROWS), on_error="skip")
    with pytest.raises(avro.DataError, match="not an Avro container"):
        avro.load(delimited([GOOD] * 3))
    with pytest.raises(proto.UsageError, match="did you mean 'tfrecord'"):
        proto.load(b"", format="tfrecords")


def test_a_file_in_no_format_is_never_skipped(proto, avro):
    for package in (proto, avro):
        for file in (b"\xff" * 500, b"Dear Sir,\nthank you.\n"):
            with pytest.raises(package.DataError, match="name its format"):
                package.load(file, on_error="skip")


def test_causes_are_named(proto):
    for at in (0, 9):
        file = bytearray(tfrecord([GOOD] * 3))
        file[at] ^= 1
        with pytest.raises(proto.DataError, match="TFRecord .* first length"):
            proto.load(file, on_error="skip")
    large = b"\x12\xeb\x07\x0a\xe8\x07" + b"x" * 1000
    with pytest.raises(proto.DataError, match="record_bytes"):
        proto.load(large, limits=proto.Limits(record_bytes=100))


def test_a_wrong_compression_checksum_is_never_skipped(proto):
    file = delimited([GOOD] * 9)
    checked = zstd.compress(file, options={zstd.CompressionParameter.checksum_flag: 1})

    for packed in (gzip.compress(file, 0), checked):
        with pytest.raises(proto.DataError, match="unreadable"):
            proto.load(packed.replace(b"ok", b"no", 1), on_error="skip")
    data, skipped = skipping(proto, gzip.compress(file, 0)[:-12])
    assert (len(data), skipped) == (8, [(8, 1)])


@pytest.mark.parametrize("length", [varint(100_000), varint(2**40), b"\xff" * 11])
def test_a_bad_length_does_not_pass_for_one_bad_record(proto, length):
    file = delimited([GOOD] * 5) + length + GOOD + delimited([GOOD] * 50)

    with pytest.raises(proto.DataError, match=f"the {len(file) - 45} bytes from here"):
        proto.load(file, on_error="skip")
    with pytest.raises(proto.DataError, match="record 6, byte 45"):
        proto.load(file)


def test_short_records_after_a_long_one_are_not_lost_as_one(proto):
    for frame in (delimited, tfrecord):
        file = frame([GOOD * 99, GOOD, GOOD]) + b"\xff" * 11 + frame([GOOD] * 5)

        with pytest.raises(proto.DataError, match="bytes from here on"):
            proto.load(file, on_error="skip")


def test_a_length_that_is_out_of_step_is_never_skipped(proto):
    payloads = [
        b"\x08\x01\x12%c\x0a%c" % (size + 2, size) + b"x" * size
        for size in [3, 100, 40] * 10
    ]
    file, start = delimited(payloads), len(delimited(payloads[:4]))

    for length in set(range(256)) - {file[start]}:
        damaged = file[:start] + bytes([length]) + file[start + 1 :]
        try:
            with warnings.catch_warnings(action="ignore"):
                data = proto.load(damaged, on_error="skip")
        except proto.DataError as error:
            assert "length seems to be damaged" in str(error)
        else:
            # A short slip can fall back into step, with no whole record hidden.
            assert len(data) >= 28, length


def test_a_broken_json_array_is_skipped_only_if_it_is_cut(avro):
    text = json.dumps(ROWS, indent=1).encode()

    with pytest.raises(avro.DataError, match="invalid JSON.* bytes from here on"):
        avro.load(text.replace(b'"a": 7,', b'"a": 7,,'), on_error="skip")
    data, skipped = skipping(avro, text[:-9])
    assert (data.to_records(), skipped) == (ROWS[:-1], [(29, 1)])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r"])
@pytest.mark.parametrize(
    "junk", ["```json", "# note", 'a": 1}', "[INFO] x", "\0" * 9, '{"a']
)
def test_a_junk_line_costs_only_itself(proto, avro, encoding, newline, junk):
    numbers = [{"n": n, "items": []} for n in range(30)]
    for package, rows in ((avro, ROWS), (proto, numbers)):
        for at in (0, 3):
            lines = [json.dumps(each) for each in rows]
            lines.insert(at, junk)
            if (encoding, at, junk[0]) != ("utf-16", 0, "\0"):  # That is UTF-32's mark.
                data, skipped = skipping(package, newline.join(lines).encode(encoding))
                assert (data.to_records(), skipped) == (rows, [(at, 1)])


MARKER = bytes(range(16))


def three_blocks(codec="null"):
    files = [
        container(PAIR, ROWS[i : i + 10], codec=codec, sync_marker=MARKER)
        for i in (0, 10, 20)
    ]
    return files[0] + b"".join(each.split(MARKER, 1)[1] for each in files[1:])


@pytest.mark.parametrize("codec", ["null", "deflate"])
@pytest.mark.parametrize("block", [0, 1, 2])
def test_a_damaged_sync_marker_costs_only_its_block(avro, codec, block):
    parts = three_blocks(codec).split(MARKER)
    file = MARKER.join(parts[: block + 2]) + b"x" * 16 + MARKER.join(parts[block + 2 :])

    data, skipped = skipping(avro, file)

    assert data.to_records() == ROWS[: 10 * block] + ROWS[10 * block + 10 :]
    assert skipped == [(10 * block, 10)]


def test_a_count_that_is_a_guess_is_called_one(avro):
    file = three_blocks().replace(MARKER + long(10), MARKER + long(-10), 1)

    with pytest.warns(avro.DataWarning) as caught:
        data = avro.load(file, on_error="skip")

    assert data.to_records() == ROWS[10:]
    assert "cannot be counted, and are taken to be 1;" in str(caught[0].message)


def test_a_block_beyond_the_limit_is_counted_exactly(avro):
    data, skipped = skipping(avro, three_blocks(), limits=avro.Limits(record_bytes=75))

    assert (data.to_records(), skipped) == (ROWS[:10], [(10, 10), (20, 10)])


def test_a_container_that_cannot_resume_is_never_skipped(avro):
    for file, reason in (
        (three_blocks().replace(MARKER, b"x" * 16, 1), "marker in the header"),
        (three_blocks()[:-30] + container(PAIR, ROWS), "another container"),
        (three_blocks() + bytes(100_000), "100,000 bytes"),
        (three_blocks()[:-150] + bytes(150), "bytes from here on"),
    ):
        with pytest.raises(avro.DataError, match=reason):
            avro.load(file, on_error="skip")


def test_a_stray_last_byte_counts_as_one_record(avro):
    data, skipped = skipping(avro, three_blocks() + b"\n")

    assert (data.to_records(), skipped) == (ROWS, [(30, 1)])


def test_items_that_take_no_bytes_have_their_own_limit(build):
    lists, empty = build.avro(record(a=array(record("E")))), build.avro(record())
    header = container(record(), [], sync_marker=MARKER)
    claims = (lists, [long(200_000) + b"\0"]), (
        empty,
        header + (long(90_000) + b"\0" + MARKER) * 3,
    )

    for package, source in claims:
        with pytest.raises(package.DataError, match="no bytes .* empty_items=N"):
            package.load(source)
        assert len(package.load(source, limits=package.Limits(empty_items=300_000)))
    assert len(lists.load([long(5) + b"\0"] * 50_000)) == 50_000
    wide = build.avro(record(a=array(record("E", **dict.fromkeys("abc", "null")))))
    with pytest.raises(wide.DataError, match="empty_items=N"):
        wide.load([long(50_000) + b"\0"])


def test_tombstones_are_told_from_damage(proto, avro):
    def tombstones(package, source, **options):
        with pytest.warns(package.DataWarning, match="tombstone"):
            skipped = package.load(source, **options).skipped
        assert {each.error.reason for each in skipped} == {"tombstone"}
        return [(each.index, each.count) for each in skipped]

    nullable = container(["null", PAIR], [None, ROWS[0], None, None, ROWS[1]])

    assert tombstones(avro, nullable) == [(0, 1), (2, 2)]
    assert tombstones(avro, [b"", b"\2\0", None]) == [(0, 1), (2, 1)]
    assert tombstones(avro, b'null\n{"a": 1, "s": ""}\n') == [(0, 1)]
    assert tombstones(proto, b'null\n{"n": 1}\nnull') == [(0, 1), (2, 1)]
    assert tombstones(proto, [b"", None]) == [(1, 1)]
    assert tombstones(proto, [b""], format="confluent") == [(0, 1)]


def test_an_error_in_the_callers_iterator_does_not_pass_for_its_end(proto):
    def records():
        yield GOOD
        raise proto.DataError("the feed broke")

    with pytest.raises(proto.DataError, match="the feed broke"):
        proto.load(records(), on_error="skip")
