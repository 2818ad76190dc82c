"""The Open Inference Protocol, as far as HTTP and gRPC share it."""

import json
import math
import re
import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...nn.heads import Binary, Columns, Regression
from ...schema.errors import did_you_mean, shown
from ...version import VERSION
from .requests import Refusal, Request, json_records
from .rows import rows_of
from .service import Service

SERVER = {"name": "schemac", "version": VERSION, "extensions": ["binary_tensor_data"]}
_DTYPES = {"BOOL": "?", "FP32": "<f4", "FP64": "<f8"}
_LENGTH = struct.Struct("<I")
# Wire bytes may well begin with a brace, but do not go on as JSON does.
_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*("[^\0-\x08\x0b\x0c\x0e-\x1f]*|\}\s*)')
# The output that has each row whole, as JSON.
_ROWS = "rows"


class Tensor(NamedTuple):
    name: str
    datatype: str
    shape: Sequence[int]
    # In row-major order.
    data: Sequence[Any]
    parameters: Mapping[str, str] = {}

    def raw(self) -> bytes:
        if self.datatype != "BYTES":
            return np.array(self.data, _DTYPES[self.datatype]).tobytes()
        texts = (each.encode() for each in self.data)
        return b"".join(_LENGTH.pack(len(each)) + each for each in texts)


def elements(raw: bytes) -> list[bytes]:
    """Of a BYTES tensor, in which each follows its length."""
    found, end = [], 0
    while end + _LENGTH.size <= len(raw):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(raw, end)[0]
        found.append(raw[start:end])
    if end != len(raw):
        raise Refusal("the bytes of a tensor do not add up to whole elements")
    return found


def metadata(service: Service) -> dict[str, Any]:
    service.require_ready()
    names = ["records", *(each.name for each in service.reader.schema.joins)]
    outputs = {
        name: _tensor(service, endpoint, name, [])
        for endpoint, own in service.columns.items()
        for name in (*own, _ROWS)
    }
    return {
        "name": service.name,
        "versions": ["1"],
        "platform": "schemac",
        "inputs": [{"name": e, "datatype": "BYTES", "shape": [-1]} for e in names],
        "outputs": [
            {"name": e.name, "datatype": e.datatype, "shape": [-1, *e.shape[1:]]}
            for e in outputs.values()
        ],
    }


def request_of(service: Service, inputs: Sequence[Tensor], given: Any) -> Request:
    """`given` has the request's parameters."""
    readers = service.reader.readers
    tables: dict[str, list[Any]] = {}
    for name, datatype, shape, data, _ in inputs:
        # A platform may well call a model's only input something else.
        is_own = name == "records" or (len(inputs) == 1 and name not in readers)
        table = "" if is_own else name
        if table in tables or table not in readers:
            names = ", ".join(each or "records" for each in readers)
            raise Refusal(f"the inputs are {names}, once each; got {shown(name)}")
        if datatype != "BYTES":
            raise Refusal(f"'{name}' must be BYTES, with a record in each element")
        if math.prod(shape) != len(data):
            raise Refusal(f"'{name}' has {len(data):,} elements, unlike its shape")
        tables[table] = [_record(each, readers[table]) for each in data]
    if "" not in tables:
        raise Refusal("the input 'records' is missing")
    return Request(tables.pop(""), tables, given.get("cutoff"), given.get("format"))


async def infer(
    service: Service, request: Request, size: int, wanted: Sequence[str]
) -> list[Tensor]:
    """The `wanted` outputs, from whichever endpoints have them; or the usual ones."""
    endpoints = {n: e for e, own in reversed(service.columns.items()) for n in own}
    endpoints.setdefault(_ROWS, "")
    for name in (each for each in wanted if each not in endpoints):
        hint = did_you_mean(name, endpoints) or f"; there are {', '.join(endpoints)}"
        raise Refusal(f"there is no output {shown(name)}{hint}")
    columns: Columns = {}
    needed = dict.fromkeys(endpoints[each] or service.default for each in wanted)
    for endpoint in needed or [service.default]:
        columns |= await service.answer(endpoint, request, size)
    names = wanted or [*columns]
    if _ROWS in wanted:
        columns.setdefault(_ROWS, rows_of(columns))
    for name in (each for each in names if each not in columns):
        raise Refusal(f"this request gives no '{name}'")
    return [
        _tensor(service, endpoints.get(e) or service.default, e, columns[e])
        for e in names
    ]


def _record(element: Any, reader: Any) -> Any:
    if not (isinstance(element, bytes) and _JSON.fullmatch(element)):
        return element
    if len(records := json_records(element, reader)) != 1:
        raise Refusal(f"an element holds {len(records)} records, not one")
    return records[0]


def _tensor(service: Service, endpoint: str, name: str, values: list[Any]) -> Tensor:
    scorer = service.scorers[endpoint]
    kind, parts = scorer.answers.types.get(name), scorer.answers.parts.get(name)
    if parts:
        data = [row[part] for row in values for part in parts]
        if kind is not dict:
            return Tensor(name, "FP32", [len(values), len(parts)], data)
        columns = {"columns": json.dumps(parts)}
        return Tensor(name, "FP64", [len(values), len(parts)], data, columns)
    if isinstance(kind, Binary):
        return Tensor(name, "BOOL", [len(values)], values)
    if kind is float or isinstance(kind, Regression):
        return Tensor(name, "FP64", [len(values)], values)
    texts = [each if isinstance(each, str) else json.dumps(each) for each in values]
    return Tensor(name, "BYTES", [len(values)], texts)
