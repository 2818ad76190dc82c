"""Small Parquet files and Arrow arrays that stand for far more than they hold."""

import sys
import textwrap

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from generated import user

from .conftest import python

BIG = pa.array(["x" * 2**19])


def shared(count):
    return pa.DictionaryArray.from_arrays(np.zeros(count, np.int32), BIG)


def one_list(values):
    return pa.ListArray.from_arrays([0, len(values)], values)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
def test_files_are_refused_within_a_cap_on_memory(tmp_path):
    tables = {
        "record_bytes": {"interests": one_list(shared(3000))},
        "decompressed_bytes": {"id": shared(3000)},
        "decompressed_bytes of nulls": {"age": pa.nulls(3 * 10**7, pa.int32())},
    }
    for name, columns in tables.items():
        options = {
            "compression": "zstd",
            "store_schema": False,
            "row_group_size": 10**8,
        }
        pq.write_table(pa.table(columns), tmp_path / name, **options)
    pq.write_table(pa.table({"id": ["a"]}), tmp_path / "sound")
    script = """
        import resource, sys, warnings
        from generated import user

        warnings.simplefilter("ignore")
        folder, *names = sys.argv[1:]
        user.load(f"{folder}/sound")
        size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + 400 * 2**20, -1))
        for name in names:
            try:
                user.load(f"{folder}/{name}")
            except user.DataError as error:
                print(error.reason)
    """

    done = python("-c", textwrap.dedent(script), tmp_path, *tables, env={"OMP_NUM_THREADS": "1"})  # fmt: skip

    assert done.returncode == 0, done.stderr
    for name, line in zip(tables, done.stdout.splitlines(), strict=True):
        assert f"--limit {name.split()[0]}=N" in line


def views(count):
    ones = np.ones(count, np.int32)
    return pa.ListViewArray.from_arrays(0 * ones, 10**4 * ones, pa.array(["a"] * 10**4))


@pytest.mark.parametrize(
    ("column", "limit"),
    [
        (one_list(shared(3000)), "record_bytes"),
        (one_list(pa.RunEndEncodedArray.from_arrays([3000], BIG)), "record_bytes"),
        (
            one_list(pa.RunEndEncodedArray.from_arrays([2**30], ["a"])),
            "decompressed_bytes",
        ),
        (views(10**4), "decompressed_bytes"),
    ],
    ids=["dictionary", "runs", "a long run", "views"],
)
def test_layouts_that_share_their_values(column, limit):
    with pytest.raises(user.DataError, match=f"--limit {limit}=N"):
        user.load(pa.table({"interests": column}))


@pytest.mark.filterwarnings("ignore:.*(no column|skipped)")
@pytest.mark.parametrize(
    ("limits", "row"),
    [
        ({"items": 3}, {"interests": list("abcd")}),
        ({"items": 3}, {"orders": [{"items": [{"sku": "a"}] * 3}]}),
        ({"record_bytes": 500}, {"id": "x" * 600}),
    ],
)
def test_a_row_over_a_limit_is_a_bad_record(tmp_path, limits, row):
    good = {"id": "a", "interests": list("abc"), "orders": []}
    table = pa.Table.from_pylist([good, good | {"interests": []} | row, good])
    pq.write_table(table, tmp_path / "file")

    for source in (table, tmp_path / "file"):
        data = user.load(source, limits=user.Limits(**limits), on_error="skip")
        assert (len(data), [each.index for each in data.skipped]) == (2, [1])
        assert len(user.load(source)) == 3


@pytest.mark.filterwarnings("ignore:.*no column")
def test_the_depth():
    table = pa.Table.from_pylist([{"orders": [{"items": [{"sku": "a"}]}]}])

    assert len(user.load(table, limits=user.Limits(depth=2))) == 1
    with pytest.raises(user.DataError, match="--limit depth=N"):
        user.load(table, limits=user.Limits(depth=1))
