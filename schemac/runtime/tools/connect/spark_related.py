"""Spark, for groups and joins: bringing each example's rows to one task.

Workers decode the records for their keys alone. Spark then deals the examples into
buckets, and sends each joined row to the buckets that need it, hop by hop.
"""

import functools
import importlib
from collections.abc import Callable, Mapping
from typing import Any

from ...data.history import FEWEST_TO_REFUSE
from ...schema.errors import DataError

# The rows in a bucket, on average.
_ROWS = 250_000


def in_buckets(
    frames: Mapping[str, Any], schema: Any, keying: Callable[[str], Any]
) -> tuple[Any, int]:
    """A frame of every table's rows, each with its "bucket"; and how many there are.

    Table number N is in the struct "tN". `keying` gives the task that adds a table's
    keys: its own, and those by which it holds each table that is joined to it.
    """
    sql, types = (
        importlib.import_module(f"pyspark.sql.{e}") for e in ("functions", "types")
    )
    sizes = {name: frame.count() for name, frame in frames.items()}
    fewest = int(frames[""].sparkSession.conf.get("spark.sql.shuffle.partitions"))
    count = max(fewest, sum(sizes.values()) // _ROWS + 1)
    numbers = {name: index for index, name in enumerate(frames)}
    placed: dict[str, Any] = {}
    joins = {each.name: each for each in schema.joins}
    for name, frame in frames.items():
        own = frame.toDF(*(f"c{index}" for index in range(len(frame.columns))))
        own = own.select(
            sql.struct("*").alias(f"t{numbers[name]}"),
            sql.monotonically_increasing_id().alias("place"),
        )
        keyed = types.StructType(list(own.schema))
        for each in (name, *(e.name for e in schema.joins if e.parent == name)):
            keyed.add(f"k{numbers[each]}", types.ArrayType(types.LongType()))
        own = own.mapInArrow(keying(name), keyed)
        keys = sql.col(key := f"k{numbers[name]}")
        if not name:
            buckets = sql.array_distinct(
                sql.transform(keys, lambda e: sql.pmod(e, count))
            )
            placed[name] = own.withColumn("bucket", sql.explode(buckets))
            continue
        parents = placed[joins[name].parent]
        wanted = parents.select(sql.explode(keys).alias("key"), "bucket").distinct()
        own = own.withColumn("key", sql.explode(keys)).drop(key)
        placed[name] = own.join(wanted, "key")
        can_match = sizes[""] >= FEWEST_TO_REFUSE and sizes[name]
        if can_match and placed[name].isEmpty() and not wanted.isEmpty():
            _refuse(joins[name])
    parts = [e.select("bucket", "place", f"t{numbers[n]}") for n, e in placed.items()]
    return functools.reduce(lambda a, b: a.unionByName(b, True), parts), count


def _refuse(join: Any) -> None:
    raise DataError(
        f"no row of '{join.name}' matches: none of its '{join.theirs}' is any "
        f"'{join.reference}'. If these records do have no rows there, give an "
        "empty frame"
    )
