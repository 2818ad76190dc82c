"""Numbers and decimals, from any Arrow type that holds their values."""

from typing import Any

import numpy as np

from ....data.columns import Array, Strings, offsets_of
from ....formats.zigzags import sized, zigzag
from ....schema.scalars import Scalar
from .cells import Cells


def read_numbers(cells: Cells, scalar: Scalar) -> Array:
    dtype, family = np.dtype(scalar.dtype), cells.family
    if family == "decimal" and dtype.kind != "f":
        return narrowed(cells, _unscaled(cells, 0), scalar)
    if family == "decimal":
        scale = cells.array.type.scale
        return np.array(_unscaled(cells, scale) / 10**scale, dtype)
    if family not in ("integer", "real"):
        raise cells.mismatch(scalar.name)
    values = cells.numbers()
    if values.dtype == dtype:
        return values.copy()
    if dtype.kind == "f":
        with np.errstate(over="ignore", invalid="ignore"):
            rounded = values.astype(dtype)
        _refuse_range(cells, np.isinf(rounded) & np.isfinite(values), values, scalar)
        return rounded
    if family == "real":
        return narrowed(cells, _whole(cells, values), scalar)
    if dtype.kind == "u" and values.itemsize == dtype.itemsize:
        # Spark and Java write the upper half so. A small negative number is no such.
        if not cells.findings.spark_schema:
            is_small = (values < 0) & (values > -(2 ** (4 * dtype.itemsize)))
            _refuse_range(cells, is_small, values, scalar)
        return values.astype(dtype)
    return narrowed(cells, values, scalar)


def narrowed(cells: Cells, values: Array, scalar: Scalar) -> Array:
    """Integers in the scalar's own width."""
    dtype: np.dtype[Any] = np.dtype(scalar.dtype)
    if not np.can_cast(values.dtype, dtype):
        bad = (values < np.iinfo(dtype).min) | (values > np.iinfo(dtype).max)
        if bad.any():
            _refuse_range(cells, bad, values, scalar)
            values = np.where(bad, 0, values)
    return values.astype(dtype)


def _refuse_range(cells: Cells, bad: Array, values: Array, scalar: Scalar) -> None:
    cells.refuse(bad, lambda at: f"{values[at]} is out of range for {scalar.name}")


def _whole(cells: Cells, values: Array) -> Array:
    """pandas turns a column of integers into floats once one is missing."""
    exact = 2.0 ** (np.finfo(values.dtype).nmant + 1)
    good = (np.abs(values) < exact) & (values == np.trunc(values))
    cells.refuse(~good, lambda at: f"{values[at]} is not an exact whole number")
    return np.where(good, values, 0).astype(np.int64)


def read_decimals(cells: Cells, scalar: Scalar) -> Strings:
    """As Avro has them: the unscaled number, in as few big-endian bytes as hold it."""
    type_ = cells.array.type
    fits = cells.family == "decimal" and type_.precision <= scalar.precision
    if fits and type_.scale == scalar.scale:
        digits = cells.numbers((np.uint8, type_.byte_width))[:, ::-1]
    else:
        values = _unscaled(cells, scalar.scale)
        bad = np.abs(values) >= 10**scalar.precision
        cells.refuse(bad, f"the number has more than {scalar.precision} digits")
        values[bad], width = 0, scalar.precision // 2 + 1
        joined = b"".join(each.to_bytes(width, signed=True) for each in values)
        digits = np.frombuffer(joined, np.uint8).reshape(-1, width)
    # A byte is needed from the first that is more than the next one's sign.
    needed = np.ones(digits.shape, bool)
    needed[:, :-1] = digits[:, :-1] != (digits[:, 1:] >> 7) * 0xFF
    needed = np.logical_or.accumulate(needed, axis=1)
    return Strings(offsets_of(needed.sum(1)), digits[needed])


def read_big_decimals(cells: Cells) -> Strings:
    scale = cells.array.type.scale if cells.family == "decimal" else 0
    whole = _unscaled(cells, scale).tolist()
    digits = [each.to_bytes(each.bit_length() // 8 + 1, signed=True) for each in whole]
    return Strings.of([sized(each) + zigzag(scale) for each in digits])


def _unscaled(cells: Cells, scale: int) -> Array:
    """Decimals or integers, times ten to the `scale`, as Python's integers."""
    type_ = cells.array.type
    if cells.family == "integer":
        values: Array = cells.numbers().astype(object)
    else:
        scale -= type_.scale
        words = cells.numbers((np.uint32, (type_.byte_width // 4,)))
        values = words[:, -1].astype(np.int32).astype(object)
        for word in words.T[-2::-1]:
            values = values << 32 | word.astype(object)
    if scale < 0:
        inexact = values % 10**-scale != 0
        cells.refuse(inexact, "the number has more decimal places than its field")
    scaled: Array = values * 10**scale if scale >= 0 else values // 10**-scale
    return scaled
