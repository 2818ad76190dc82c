"""Table formats, whose files keep rows that were deleted."""

import shutil
from pathlib import Path

import deltalake
import pyarrow as pa
import pytest
from pyiceberg.catalog.sql import SqlCatalog

from .conftest import container, record, runtime, write_files
from .random_arrow import parquet

ROWS = pa.table({"id": range(12), "day": [1, 2, 3] * 4})
LIVE = [each for each in ROWS.to_pylist() if each["id"] >= 4]
SCHEMA = record(id="long", day="long")


@pytest.fixture(scope="module")
def package(build):
    return build.avro(SCHEMA)


def write_delta(lake):
    deltalake.write_deltalake(folder := lake / "table", ROWS, partition_by="day")
    deltalake.DeltaTable(folder).delete("id < 4")
    return folder


def write_iceberg(lake):
    catalog = SqlCatalog("lake", uri="sqlite:///:memory:", warehouse=lake.as_uri())
    catalog.create_namespace("shop")
    folder = lake / "table"
    table = catalog.create_table("shop.table", ROWS.schema, folder.as_uri())
    table.append(ROWS[:6])
    table.append(ROWS[6:])
    table.delete("id < 4")
    catalog.close()
    return folder


@pytest.fixture(scope="module", params=[write_delta, write_iceberg])
def table(request, tmp_path_factory):
    return request.param(tmp_path_factory.mktemp("lake"))


def by_id(batches):
    records = [each for batch in batches for each in batch.to_records()]
    return sorted(records, key=lambda each: each["id"])


def test_a_table_gives_its_live_rows(package, table, tmp_path):
    (tmp_path / "link").symlink_to(table)
    names = (
        table,
        f"{table}/",
        table.parent,
        f"{table.parent}/t*",
        table.as_uri(),
        tmp_path,
    )

    for name in (*names, [table, table.parent]):
        assert by_id([package.load(name)]) == LIVE


def test_a_part_of_a_table_is_refused(package, table, tmp_path, monkeypatch):
    file = next(each for each in table.rglob("*.parquet"))
    (tmp_path / "link").symlink_to(file)
    monkeypatch.chdir(file.parent)
    parts = (
        f"{table}/da*/",
        f"{table}/**/*.parquet",
        file,
        file.parent,
        f"file://{file}",
    )

    for name in (*parts, tmp_path, ".", file.name):
        with pytest.raises(
            package.DataError, match=f"name the table's folder, .*{table}"
        ):
            package.load(name)


def test_no_other_way_in_gives_stale_rows(package, table, tmp_path):
    archives = (
        shutil.make_archive(tmp_path / "whole", "zip", table),
        shutil.make_archive(tmp_path / "inner", "zip", table.parent),
    )

    with next(table.rglob("*.parquet")).open("rb") as file:
        urls = f"zip://::{archives[0]}", f"zip://table::{archives[1]}"
        for source in (file, f"simplecache::file://{table}", *urls):
            with pytest.raises(package.DataError, match="deleted and outdated"):
                package.load(source)


def test_ordinary_names_are_no_tables(package, tmp_path):
    for name in ("base_20240305.parquet", "snapshot/snapshot-1.parquet", "_p=1/a"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(parquet(ROWS))

    assert len(package.load([tmp_path, f"file://{tmp_path}"])) == 36


def test_readers_share_a_table(package, table):
    shard, dataset = runtime(package, "tools.train.shards").Shard, package.Dataset(
        table
    )

    parts = [part for n in range(3) for part in dataset.parts(shard(n, 3), None)]

    assert by_id(package.Batch(each.examples) for each in parts) == LIVE


def test_a_table_of_labels(package, table):
    with pytest.warns(package.DataWarning, match="no row for 4 of 12"):
        package.load(ROWS, labels=table, key="id", label="day")


def test_a_dataset_keeps_to_one_version(package, tmp_path):
    dataset = package.Dataset(folder := write_delta(tmp_path))

    deltalake.write_deltalake(folder, ROWS, mode="append")

    assert by_id(dataset) == LIVE
    assert len(package.load(folder)) == 20


def test_an_iceberg_table_whose_version_is_in_doubt(package, tmp_path):
    metadata = write_iceberg(tmp_path) / "metadata"
    *_, before, last = sorted(metadata.glob("*.metadata.json"))
    shutil.copy(before, metadata / f"{last.name[:6]}failed.metadata.json")

    with pytest.raises(package.DataError, match="only its catalog knows"):
        package.load(tmp_path)
    (metadata / "version-hint.text").write_text(last.name)
    assert by_id([package.load(tmp_path)]) == LIVE


@pytest.mark.parametrize(
    ("name", "signs", "file"),
    [
        ("Hudi", [".hoodie/hoodie.properties"], "day=1/a.parquet"),
        ("Paimon", ["schema/schema-0"], "bucket-0/data.avro"),
        ("DuckLake", [], "main/ducklake-0197-ab.parquet"),
        ("Hive ACID", [], "delta_0000001_0000001_0000/000000_0"),
    ],
)
def test_other_formats_are_refused_by_name(package, tmp_path, name, signs, file):
    write_files(tmp_path, dict.fromkeys(signs, ""))
    (path := Path(tmp_path, file)).parent.mkdir()
    path.write_bytes(
        container(SCHEMA, LIVE) if file.endswith("avro") else parquet(ROWS)
    )

    for source in (tmp_path, path.parent, path, f"file://{path}"):
        with pytest.raises(package.DataError, match=f"{name}.*its own library"):
            package.load(source)
