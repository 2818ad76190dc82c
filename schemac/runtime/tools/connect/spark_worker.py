"""Scoring a Spark DataFrame: what runs in each Python worker."""

import functools
import importlib
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from ...data.batch import BaseBatch
from ...formats.decoder import Tombstone
from ...formats.options import Limits
from ...formats.reader import Reader
from ...model import BaseModel
from ...schema.errors import DataError
from ..extras import optional
from ..serve.rows import RowMaker
from .row_types import RowTypes

# A worker outlives its tasks, and keeps the models that it used last, by digest.
_MODELS: dict[str, BaseModel] = {}
_MOST_MODELS = 8


class Job(NamedTuple):
    package: str
    checkpoint: bytes
    digest: str
    # The name and position of the column of records.
    column: str
    position: int
    keep: Sequence[str]
    options: Mapping[str, Any]


def run(given: Mapping[str, Any], batches: Iterable[Any]) -> Iterator[Any]:
    """One task: Arrow batches of a partition, with the new columns added."""
    job, arrow = Job(**given), optional("pyarrow", "scoring with Spark")
    torch.set_num_threads(importlib.import_module("pyspark").TaskContext.get().cpus())
    scorer = Scorer(arrow, _model(job), job.keep, job.options)
    for batch in batches:
        try:
            rows, added = scorer.score(batch.column(job.position).to_pylist())
        except DataError as error:
            raise DataError(f"column '{job.column}': {_reason(error)}") from None
        old = batch if len(rows) == len(batch) else batch.take(rows)
        columns = [*old.columns, *added]
        yield arrow.record_batch(columns, [f"c{n}" for n in range(len(columns))])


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
    """The new columns for some records. Each record gets at least one row."""

    def __init__(
        self,
        arrow: Any,
        model: BaseModel,
        keep: Sequence[str],
        options: Mapping[str, Any],
    ) -> None:
        self._arrow, self._reader = arrow, reader_of(model)
        self._options = {**options, "limits": Limits(**options["limits"])}
        if callable(find := options.get("writer_schema")):
            self._options["writer_schema"] = functools.cache(find)
        self._maker = maker = RowMaker(model, self._reader.load([]).examples, keep)
        # The DataFrame's own columns say which record a row is about.
        maker.leading = {n: s for n, s in maker.leading.items() if s != "record"}
        self._types = RowTypes(arrow, maker, options.get("on_error") == "skip")
        self.schema = arrow.schema(
            (each.name, _for_spark(arrow, each.type)) for each in self._types.schema
        )

    def score(self, records: Sequence[bytes | None]) -> tuple[Any, list[Any]]:
        """For each row, which record it is about; and the columns."""
        batch: BaseBatch = self._reader.load(records, **self._options)
        scored = batch.examples.facts["record"]
        rows = np.concatenate([scored, np.setdiff1d(np.arange(len(records)), scored)])
        order = np.argsort(rows, kind="stable")
        rows, picks = rows[order], self._arrow.array(order, mask=order >= len(scored))

        columns = [
            self._types.array(name, values).take(picks)
            for name, values in self._maker.columns(batch, as_json=False).items()
        ]
        if self._maker.error_column in self.schema.names:
            errors = np.full(len(records), None)
            for each in batch.skipped:
                if not isinstance(each.error, Tombstone):
                    errors[each.index : each.index + each.count] = _reason(each.error)
            columns.append(self._arrow.array(errors[rows], self._arrow.string()))
        pairs = zip(columns, self.schema.types, strict=True)
        return rows, [column.cast(type_, safe=False) for column, type_ in pairs]


def _reason(error: DataError) -> str:
    """Without the record's place in its batch, which would tell the user nothing."""
    return str(DataError(error.reason, offset=error.offset, path=error.path))


def _for_spark(arrow: Any, type_: Any) -> Any:
    """The nearest type that Spark has."""
    kinds, nearest = arrow.types, functools.partial(_for_spark, arrow)
    if kinds.is_map(type_):
        return arrow.map_(nearest(type_.key_type), nearest(type_.item_type))
    if kinds.is_list(type_):
        return arrow.list_(nearest(type_.value_type))
    if kinds.is_struct(type_):
        return arrow.struct([(each.name, nearest(each.type)) for each in type_])
    if kinds.is_timestamp(type_):
        return arrow.timestamp("us", type_.tz)
    if kinds.is_time(type_) or kinds.is_decimal256(type_):
        return arrow.string()
    if kinds.is_uint64(type_):
        return arrow.decimal128(20)
    return arrow.int64() if kinds.is_uint32(type_) else type_
