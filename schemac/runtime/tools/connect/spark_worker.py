"""Scoring a Spark DataFrame: what runs in each Python worker."""

import functools
import importlib
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from ...data.assembly import assemble
from ...data.batch import BaseBatch, Examples, Skipped
from ...data.columns import Array, offsets_of
from ...data.selection import gather
from ...formats.decoder import Tombstone
from ...formats.options import Limits
from ...formats.reader import Reader
from ...model import BaseModel
from ...schema.errors import DataError
from ..extras import optional
from ..serve.rows import RowMaker
from ..train.places import fingerprints
from .row_types import RowTypes

# A worker outlives its tasks, and keeps the models that it used last, by digest.
_MODELS: dict[str, BaseModel] = {}
_MOST_MODELS = 8


class Job(NamedTuple):
    package: str
    checkpoint: bytes
    digest: str
    # For "" and each join: its frame's columns, and which of them has the records.
    tables: Mapping[str, tuple[Sequence[str], int | None]]
    keep: Sequence[str]
    options: Mapping[str, Any]


def run(given: Mapping[str, Any], batches: Iterable[Any]) -> Iterator[Any]:
    """One task: Arrow batches of a partition, with the new columns added."""
    job, arrow = Job(**given), optional("pyarrow", "scoring with Spark")
    scorer = _scorer(job, arrow)
    for batch in batches:
        with _naming(job, ""):
            data = scorer.reader.load(_records(job, "", batch), **scorer.options)
        yield scorer.beside(batch, data)


def add_keys(
    given: Mapping[str, Any], name: str, batches: Iterable[Any]
) -> Iterator[Any]:
    """To a table's rows, add lists of their own keys, and of those of their joins."""
    job, arrow = Job(**given), optional("pyarrow", "scoring with Spark")
    reader = importlib.import_module(f"....{job.package}.loader", __package__).reader
    joins, options = reader.schema.joins, _options(job.options)
    for batch in batches:
        tables: dict[str, Any] = {each.name: [] for each in joins} | {
            name: _records(job, name, batch.column(0))
        }
        records = tables.pop("", [])
        shaper = reader.options(options | {"joins": tables})[1]
        with _naming(job, name):
            rows = _rows(shaper, name, records)
        places = rows.facts["record"]
        own = rows.facts.get("key" if name else "group")
        if own is None:
            # Any bucket will do, but Spark may ask twice. A bad record needs one too.
            own = np.zeros(len(batch), np.int64)
            own[places] = fingerprints(rows.forest).astype(np.int64)
        keys = [
            (places if name or reader.schema.grouping else np.arange(len(batch)), own)
        ]
        for join in (each for each in joins if each.parent == name):
            path = rows.forest.schema.find(join.reference)
            owners, held = join.keys(gather(rows.forest, path))
            keys.append((places[owners], held))
        lists = [_lists(arrow, len(batch), *each) for each in keys]
        numbers = [
            [*job.tables].index(e)
            for e in (name, *(j.name for j in joins if j.parent == name))
        ]
        yield arrow.record_batch(
            [*batch.columns, *lists], [*batch.schema.names, *(f"k{n}" for n in numbers)]
        )


def run_bucket(given: Mapping[str, Any], count: int, rows: Any) -> Any:
    """The predictions for one of `count` buckets, which has all its examples' rows."""
    job, arrow = Job(**given), optional("pyarrow", "scoring with Spark")
    scorer, rows = _scorer(job, arrow), rows.sort_by("place")
    structs = {
        n: rows[f"t{i}"].drop_null().combine_chunks() for i, n in enumerate(job.tables)
    }
    tables = {name: _records(job, name, each) for name, each in structs.items()}
    source, reader = tables.pop(""), scorer.reader
    shaper = reader.options(scorer.options | {"joins": tables})[1]
    parts = list(reader.parts(source, shaper.reading, shaper))
    records = Examples.join([each for each in parts if isinstance(each, Examples)])
    if reader.schema.grouping:
        # A record's items may belong to the groups of several buckets.
        is_own = records.facts["group"] % count == rows["bucket"][0].as_py()
        records = records.view(np.flatnonzero(is_own))
    joined = {each.name: _rows(shaper, each.name) for each in reader.schema.joins}
    examples = next(assemble(shaper, records, joined))
    if "cutoff" in examples.facts:
        shaper.times.check(shaper.earliest, is_whole=False)
    data = reader.batch(examples, [each for each in parts if isinstance(each, Skipped)])
    own = (
        None
        if reader.schema.grouping
        else arrow.RecordBatch.from_struct_array(structs[""])
    )
    table = arrow.Table.from_batches([scorer.beside(own, data)])
    # Spark gives times in the session's zone, and takes them only in UTC.
    types = [each.with_type(_for_spark(arrow, each.type)) for each in table.schema]
    return table.cast(arrow.schema(types))


def _rows(shaper: Any, name: str, records: Any = None) -> Examples:
    """A table's rows as they are before they are put together."""
    for join in (each for each in shaper.schema.joins if each.name == name):
        return Examples.join([*shaper.rows_of(join)])
    parts = shaper.reader.parts(records, shaper.reading, shaper)
    return Examples.join([each for each in parts if isinstance(each, Examples)])


def _lists(arrow: Any, count: int, owners: Array, keys: Array) -> Any:
    offsets = offsets_of(np.bincount(owners, minlength=count)).astype(np.int32)
    return arrow.ListArray.from_arrays(offsets, keys[np.argsort(owners, kind="stable")])


def _records(job: Job, name: str, rows: Any) -> Any:
    """From a batch or a struct array of a frame's columns, what `load` takes."""
    names, position = job.tables[name]
    columns = rows.columns if hasattr(rows, "columns") else rows.flatten()
    if position is None:
        return optional("pyarrow", "scoring with Spark").table(columns, names)
    return columns[position].to_pylist()


@contextmanager
def _naming(job: Job, name: str) -> Iterator[None]:
    names, position = job.tables[name]
    try:
        yield
    except DataError as error:
        places = [f"'{name}'"] * bool(name) + (
            [] if position is None else [f"column '{names[position]}'"]
        )
        raise DataError(": ".join([*places, _reason(error)])) from None


def _options(plain: Mapping[str, Any]) -> dict[str, Any]:
    options = {**plain, "limits": Limits(**plain["limits"])}
    if callable(find := plain.get("writer_schema")):
        options["writer_schema"] = functools.cache(find)
    return options


def _scorer(job: Job, arrow: Any) -> "Scorer":
    torch.set_num_threads(importlib.import_module("pyspark").TaskContext.get().cpus())
    model = _model(job)
    taken = [] if model.schema.grouping else job.tables[""][0]
    return Scorer(arrow, model, job.keep, job.options, taken)


def _model(job: Job) -> BaseModel:
    if job.digest not in _MODELS:
        package = importlib.import_module(f"....{job.package}", __package__)
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "model.safetensors")).write_bytes(job.checkpoint)
            _MODELS[job.digest] = package.Model.load(path)
    _MODELS[job.digest] = model = _MODELS.pop(job.digest)
    if len(_MODELS) > _MOST_MODELS:
        del _MODELS[next(iter(_MODELS))]
    return model


def reader_of(model: BaseModel) -> Reader[Any]:
    reader: Reader[Any] = sys.modules[model.batch_class.__module__].reader
    return reader


class Scorer:
    """The new columns, for a frame that has the columns `taken`."""

    def __init__(
        self,
        arrow: Any,
        model: BaseModel,
        keep: Sequence[str],
        options: Mapping[str, Any],
        taken: Sequence[str],
    ) -> None:
        self._arrow, self.reader = arrow, reader_of(model)
        self.options = _options(options)
        like = self.reader.load([], cutoff=options.get("cutoff")).examples
        self._maker = maker = RowMaker(model, like, keep)
        # The DataFrame's own columns say which record a row is about.
        known = {*getattr(model.schema, "keys", ())} & {*taken} - {*keep}
        maker.leading = {
            n: s for n, s in maker.leading.items() if s != "record" and n not in known
        }
        has_errors = options.get("on_error") == "skip" and not model.schema.grouping
        self._types = RowTypes(arrow, maker, has_errors)
        self.schema = arrow.schema(
            (each.name, _for_spark(arrow, each.type)) for each in self._types.schema
        )

    def beside(self, frame: Any, batch: BaseBatch) -> Any:
        """Each row of the `frame`, at least once, with its examples' columns."""
        arrow, own = self._arrow, self._maker.columns(batch, as_json=False)
        columns = [self._types.array(name, values) for name, values in own.items()]
        old = []
        if frame is not None:
            scored = batch.examples.facts["record"]
            rows = np.concatenate([scored, np.setdiff1d(np.arange(len(frame)), scored)])
            order = np.argsort(rows, kind="stable")
            rows, picks = rows[order], arrow.array(order, mask=order >= len(scored))
            columns = [each.take(picks) for each in columns]
            old = (frame if len(rows) == len(frame) else frame.take(rows)).columns
        if self._maker.error_column in self.schema.names:
            errors = np.full(len(frame), None)
            for each in batch.skipped:
                if not isinstance(each.error, Tombstone):
                    errors[each.index : each.index + each.count] = _reason(each.error)
            columns.append(arrow.array(errors[rows], arrow.string()))
        pairs = zip(columns, self.schema.types, strict=True)
        columns = [*old, *(column.cast(type_, safe=False) for column, type_ in pairs)]
        return arrow.record_batch(columns, [f"c{n}" for n in range(len(columns))])


def _reason(error: DataError) -> str:
    """Without the record's place in its batch, which would tell the user nothing."""
    return str(DataError(error.reason, offset=error.offset, path=error.path))


def _for_spark(arrow: Any, type_: Any) -> Any:
    """The nearest type that Spark has."""
    kinds, nearest = arrow.types, functools.partial(_for_spark, arrow)
    if kinds.is_map(type_):
        return arrow.map_(nearest(type_.key_type), nearest(type_.item_type))
    if kinds.is_list(type_):
        return arrow.list_(type_.value_field.with_type(nearest(type_.value_type)))
    if kinds.is_struct(type_):
        return arrow.struct([each.with_type(nearest(each.type)) for each in type_])
    if kinds.is_timestamp(type_):
        return arrow.timestamp("us", type_.tz and "UTC")
    if kinds.is_time(type_) or kinds.is_decimal256(type_):
        return arrow.string()
    if kinds.is_uint64(type_):
        return arrow.decimal128(20)
    return arrow.int64() if kinds.is_uint32(type_) else type_
