"""Parquet files: folders, partitions, damage and shards."""

import io
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from generated._runtime.tools.train.shards import Shard

from generated import user
from generated._runtime.formats.options import ReadOptions
from generated._runtime.schema.errors import DataError, DataWarning

from .conftest import python, rows_of, runtime, sample
from .random_arrow import inferred, parquet


@pytest.fixture(scope="module")
def users():
    records = sample(user, 300).to_records()
    return [each | {"id": f"u{i}"} for i, each in enumerate(records)]


def test_a_folder_of_mixed_files(users, tmp_path, command):
    folder = tmp_path / "lake"
    folder.mkdir()
    (folder / "a").write_bytes(parquet(inferred(users[:100])))
    with (folder / "b").open("wb") as stream:
        user.loader.reader.write(users[100:200], stream, False)
    (folder / "c").write_bytes(parquet(inferred(users[200:]), compression="zstd"))
    (folder / "_SUCCESS").write_text('{"committer": "magic"}')
    user.Model().save(tmp_path / "model")

    assert (
        user.load(folder).to_records() == user.load(f"{folder}/*").to_records() == users
    )
    _, out, _ = command(
        user, "predict", "lake", "-m", "model", "-o", "-", "--keep", "id"
    )
    assert [row["id"] for row in rows_of(out)] == [each["id"] for each in users]
    (folder / "_delta_log").mkdir()
    with pytest.raises(DataError, match="Delta Lake"):
        user.load(folder)


def test_hive_partitions_give_their_fields_back(users, tmp_path):
    records = [u | {"country": u["country"] + "/é ="} for u in users[:12]]
    del records[0]["age"]
    table = inferred(records).append_column("year", pa.repeat(2024, 12))
    pq.write_to_dataset(table, tmp_path, ["year", "country", "age", "churned", "plan"])

    loaded = user.load(tmp_path).to_records()

    assert {each["id"]: each for each in loaded} == {
        each["id"]: each for each in records
    }
    next(tmp_path.glob("*/*/age=*")).rename(tmp_path / "age=old")
    with pytest.raises(DataError, match="age=old.* field age: expected int32"):
        user.load(tmp_path)


def with_damaged_group(table, group):
    file = bytearray(parquet(table, row_group_size=100, write_page_checksum=True))
    chunk = pq.read_metadata(io.BytesIO(file)).row_group(group).column(0)
    file[chunk.data_page_offset - 3] ^= 1
    return bytes(file)


def test_damaged_parquet(users):
    file = with_damaged_group(inferred(users), 1)

    with pytest.raises(DataError, match="record 101: row group 2 is damaged"):
        user.load(file)
    with pytest.warns(DataWarning, match="skipped 100 bad records of 300"):
        assert (
            user.load(file, on_error="skip").to_records() == users[:100] + users[200:]
        )
    with pytest.raises(
        DataError, match="input: the Parquet file is damaged or cut short"
    ):
        user.load(file[:-20], on_error="skip")


@pytest.mark.filterwarnings("ignore")
def test_a_damaged_footer_gives_all_the_rows_or_an_error(users):
    """pyarrow aborts the process if it is asked about a damaged column's metadata."""
    file, rng, counts = parquet(inferred(users[:5])), random.Random(0), set()
    footer = pq.read_metadata(io.BytesIO(file)).serialized_size

    for _ in range(150):
        damaged = bytearray(file)
        damaged[-rng.randrange(footer)] = rng.randrange(256)
        try:
            counts.add(len(user.load(damaged)))
        except DataError:
            counts.add("error")

    assert counts == {5, "error"}


def share(source, shard):
    parts = user.loader.reader.parts(source, ReadOptions(shard=shard))
    return [
        pair
        for part in parts
        for pair in zip(
            part.facts["record"].tolist(), user.Batch(part).to_records(), strict=True
        )
    ]


@pytest.mark.parametrize("rows", [7, 300])
def test_each_record_goes_to_one_shard(users, tmp_path, monkeypatch, rows):
    monkeypatch.setattr(
        runtime(user, "tools.connect.arrow.parquet"), "BATCH_BYTES", 20_000
    )
    pq.write_table(inferred(users), source := tmp_path / "f", row_group_size=rows)

    (other := tmp_path / "g").write_bytes(source.read_bytes())

    shares = [share([source, other], Shard(number, 4)) for number in range(4)]

    assert [len(each) for each in shares] == [150] * 4
    assert dict(pair for each in shares for pair in each) == dict(enumerate(users * 2))


def test_a_shard_does_not_decode_the_other_groups(users):
    file = with_damaged_group(inferred(users), 1)

    assert share(file, Shard(2, 3)) == list(enumerate(users))[200:]


@pytest.mark.slow
def test_without_pyarrow(users, tmp_path):
    pq.write_table(inferred(users), tmp_path / "f")
    script = f"""
import sys
from generated import user
user.load([{{"id": "a"}}])
print([name for name in sys.modules if "arrow" in name.split(".") or name in ("pyarrow", "fsspec")])
sys.modules["pyarrow"] = None
user.load({str(tmp_path / "f")!r})
"""
    done = python("-c", script)

    assert done.stdout == "[]\n", done.stderr
    assert "Parquet needs pyarrow. Run: pip install pyarrow" in done.stderr
