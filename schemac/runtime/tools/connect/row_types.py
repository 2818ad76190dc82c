"""Arrow types for rows of predictions, which the model and the schema alone decide.

Where the schema allows values of several types, or of any depth, a column holds text.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...data.columns import Map, One
from ...data.records import JSON_TYPES, json_value
from ...nn.heads import Binary, Head, MultiClass
from ...nn.multilabel import MultiLabel
from ...schema.avro_scalars import TIME_MICROS, TIME_MILLIS
from ...schema.errors import UsageError
from ...schema.paths import Path, Route
from ...schema.scalars import Scalar
from ...schema.tables import Field, Type
from ..serve.rows import Kept, RowMaker, Source
from ..serve.values import stands_once

_MOST_DIGITS_IN_128_BITS, _MOST_DIGITS = 38, 76


class _Kind(NamedTuple):
    type: Any
    # What Arrow takes for a value that is not null, if not the value itself.
    convert: Callable[[Any], Any] | None = None

    def value(self, value: Any) -> Any:
        return value if value is None or not self.convert else self.convert(value)


class RowTypes:
    def __init__(self, arrow: Any, maker: RowMaker, with_errors: bool) -> None:
        self._arrow, self._forest = arrow, maker.like.forest
        self._text = _Kind(arrow.string(), _as_text)
        kinds = {name: self._leading(each) for name, each in maker.leading.items()}
        kinds |= {name: self._answer(e) for name, e in maker.answers.types.items()}
        if with_errors:
            kinds[maker.error_column] = self._text
        self._kinds = kinds
        self.schema = arrow.schema([(name, each.type) for name, each in kinds.items()])

    def array(self, name: str, values: Sequence[Any]) -> Any:
        kind = self._kinds[name]
        try:
            plain = list(map(kind.value, values)) if kind.convert else values
            return self._arrow.array(plain, kind.type)
        except (OverflowError, TypeError, ValueError) as error:
            reason = f"a value of '{name}' does not fit {kind.type}: {error}"
            raise UsageError(reason) from None

    def _answer(self, declared: Any) -> _Kind:
        arrow = self._arrow
        if isinstance(declared, Head):
            return self._prediction(declared)
        if isinstance(declared, list):
            item = self._answer(declared[0])
            return self._list(item) if item.convert else _Kind(arrow.list_(item.type))
        if isinstance(declared, dict):
            return self._struct({n: self._answer(each) for n, each in declared.items()})
        if declared is dict:
            return _Kind(arrow.map_(arrow.string(), arrow.float64()))
        if declared is str:
            return self._text
        if isinstance(declared, type):
            return _Kind(arrow.from_numpy_dtype(np.dtype(declared)))
        return self._leading(declared)

    def _prediction(self, head: Head) -> _Kind:
        arrow = self._arrow
        if not isinstance(head, MultiClass):
            return _Kind(arrow.bool_() if isinstance(head, Binary) else arrow.float64())
        kind, types = self._text, set(map(type, head.classes))
        if types == {bool}:
            kind = _Kind(arrow.bool_())
        elif types == {float}:
            kind = _Kind(arrow.float64())
        elif types == {int}:
            low, high = min(head.classes), max(head.classes)
            if low >= -(2**63) and high < 2**63:
                kind = _Kind(arrow.int64())
            elif low >= 0 and high < 2**64:
                kind = _Kind(arrow.uint64())
        return self._list(kind) if isinstance(head, MultiLabel) else kind

    def _leading(self, source: Source) -> _Kind:
        if isinstance(source, Kept):
            return self._copied(source.path, is_key=False)
        if not isinstance(source, str):
            return self._copied(source, is_key=True)
        if source == "cutoff":
            return _Kind(self._arrow.timestamp("us", "UTC"), _microseconds_of_text)
        index = _Kind(self._arrow.int64())
        return self._list(index) if source == "items" else index

    def _copied(self, path: Path[Field], is_key: bool) -> _Kind:
        """This follows the shapes that `path_values` gives."""
        routes = path.scalars or path.named
        kind, *others = map(self._route, routes)
        if any(each.type != kind.type for each in others):
            return self._text
        if self._forest.is_grouped:
            return kind if is_key else self._list(kind)
        start, *more = dict.fromkeys(each.start for each in routes)
        is_single = start is None or (not more and stands_once(self._forest, routes[0]))
        return kind if is_single else self._list(kind)

    def _route(self, route: Route[Field]) -> _Kind:
        item, (*way, last) = self._forest.schema.item, route.steps
        single, field = item.steps if item else (), last.field
        if field.scalar:
            kind = self._scalar(route.scalar)
            kind = self._list(kind) if field.repeated else kind
        elif last.key is None and last not in single:
            kind = self._field(field)
        else:
            assert field.child is not None
            if field.column is Map and last.key is not None:
                kind = self._members(field.child)["value"]
            else:
                kind = self._record(field.child)
        for step in reversed(way):
            if not (step.field.column is One or step.key is not None or step in single):
                kind = self._list(kind)
        return kind

    def _field(self, field: Field) -> _Kind:
        if field.child and field.column is Map:
            members = self._members(field.child)
            return self._map(members["key"], members["value"])
        if field.child:
            kind = self._record(field.child)
        else:
            assert field.scalar is not None
            kind = self._scalar(field.scalar)
        return self._list(kind) if field.repeated else kind

    def _record(self, type_: Type) -> _Kind:
        stage = next(each for each in self._forest.schema.stages if type_ in each)
        recurs = any(field.closes_cycle for each in stage for field in each.fields)
        # Parquet has no struct without fields.
        if recurs or not type_.fields or type_.name in JSON_TYPES:
            return self._text
        members = self._members(type_)
        if type_.is_boxed:
            return next(iter(members.values()))
        return self._struct(members, type_.is_entry)

    def _struct(self, members: Mapping[str, _Kind], is_entry: bool = False) -> _Kind:
        def convert(record: Any) -> dict[str, Any]:
            if is_entry:
                record = dict(zip(("key", "value"), record, strict=True))
            return {
                name: kind.value(record.get(name)) for name, kind in members.items()
            }

        fields = [(name, each.type) for name, each in members.items()]
        return _Kind(self._arrow.struct(fields), convert)

    def _members(self, type_: Type) -> Mapping[str, _Kind]:
        return {
            each.union or each.name: self._text if each.union else self._field(each)
            for each in type_.fields
        }

    def _list(self, item: _Kind) -> _Kind:
        def convert(values: Any) -> list[Any]:
            # A path through a map's key gives a list of one as its item.
            return list(map(item.value, values if type(values) is list else [values]))

        return _Kind(self._arrow.list_(item.type), convert)

    def _map(self, key: _Kind, value: _Kind) -> _Kind:
        return _Kind(
            self._arrow.map_(key.type, value.type),
            lambda given: [(key.value(k), value.value(v)) for k, v in given.items()],
        )

    def _scalar(self, scalar: Scalar) -> _Kind:
        arrow = self._arrow
        if scalar.paired:
            is_time = scalar.meaning == "time"
            type_ = arrow.timestamp("us", "UTC") if is_time else arrow.duration("us")
            return _Kind(type_, lambda v: v["seconds"] * 10**6 + v["nanos"] // 10**3)
        if scalar.unit == "days":
            return _Kind(arrow.date32())
        if scalar.unit:
            zone = None if scalar.name.startswith("local-") else "UTC"
            return _Kind(arrow.timestamp(scalar.unit, zone))
        if scalar in (TIME_MILLIS, TIME_MICROS):
            is_fine = scalar == TIME_MICROS
            return _Kind(arrow.time64("us") if is_fine else arrow.time32("ms"))
        if 0 < scalar.precision <= _MOST_DIGITS:
            is_small = scalar.precision <= _MOST_DIGITS_IN_128_BITS
            decimal = arrow.decimal128 if is_small else arrow.decimal256
            return _Kind(decimal(scalar.precision, scalar.scale))
        if scalar.meaning == "bytes":
            return _Kind(arrow.binary())
        if scalar.dtype and scalar.meaning in ("flag", "number"):
            return _Kind(arrow.from_numpy_dtype(np.dtype(scalar.dtype)))
        return self._text


def _as_text(value: Any) -> str:
    plain = json_value(value)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


def _microseconds_of_text(time: str) -> int:
    return int(np.datetime64(time.removesuffix("Z"), "ns").astype(np.int64)) // 10**3
