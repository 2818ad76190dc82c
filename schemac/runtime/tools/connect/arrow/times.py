"""Arrow's timestamps, dates and durations, in the schema's units."""

import numpy as np

from ....data.columns import Array, Strings
from ....schema.avro import time_unit
from ....schema.avro_scalars import likelier_unit
from ....schema.errors import shown
from ....schema.scalars import NANOSECONDS, Scalar
from ....schema.times import parse_time
from ...tables.cells import CellError, day_order
from .cells import Cells, pa
from .numbers import narrowed

FAMILIES = ("timestamp", "date", "time", "duration")
_INSTANTS = ("timestamp", "date")
_SECOND = NANOSECONDS["s"]


def pairs(cells: Cells, scalar: Scalar) -> Array:
    """Protobuf's seconds and nanos."""
    is_duration = scalar.name == "duration"
    is_interval = cells.findings.has_spark_intervals and cells.array.type == pa.int64()
    if is_duration and is_interval:
        step = NANOSECONDS["us"]
    elif cells.family in (("duration",) if is_duration else _INSTANTS):
        step = _step(cells)
    else:
        raise cells.mismatch(f"a {scalar.name} with a unit, or seconds and nanos")
    values = cells.numbers().astype(np.int64)
    seconds, rest = np.divmod(values * max(step // _SECOND, 1), max(_SECOND // step, 1))
    nanos = rest * step
    if is_duration:
        # Both parts of a Duration have its sign.
        borrowed = (seconds < 0) & (nanos > 0)
        seconds, nanos = seconds + borrowed, nanos - borrowed * _SECOND
    return np.stack([seconds, nanos], axis=1)


def seconds(cells: Cells) -> Array:
    return cells.numbers() / (_SECOND // _step(cells))


def counts(cells: Cells, scalar: Scalar) -> Array:
    """Avro's times. A finer unit is rounded down, as it is from an Avro file."""
    unit = time_unit(scalar)
    if not unit or cells.family not in (_INSTANTS if scalar.unit else ("time",)):
        raise cells.mismatch(scalar.name)
    values = cells.numbers().astype(np.int64)
    step, wanted = _step(cells), NANOSECONDS[unit]
    if step > wanted:
        most = np.iinfo(np.int64).max // (step // wanted)
        bad = (values > most) | (values < -most)
        cells.refuse(bad, f"the time is out of range for {scalar.name}")
        values *= step // wanted
    elif step < wanted:
        values, rest = np.divmod(values, wanted // step)
        if unit == "days":
            cells.refuse(rest != 0, "expected a date, got a time within a day")
    return narrowed(cells, values, scalar)


def from_text(cells: Cells, scalar: Scalar) -> Array:
    distinct, codes = cells.strings().distinct()
    texts = [each.decode(errors="replace") for each in distinct.tolist()]
    try:
        day_first = day_order(texts)
    except CellError as error:
        raise cells.error(f"{shown(texts[error.index])} {error}") from None
    is_local = scalar.unit == "days" or scalar.name.startswith("local")
    times = [parse_time(each, day_first, is_local) for each in texts]
    cells.refuse(
        np.array([each is None for each in times])[codes],
        lambda at: f"expected a time like 2024-05-31, got {shown(texts[codes[at]])}",
    )
    if scalar.paired:
        return np.array([divmod(each or 0, _SECOND) for each in times])[codes]
    step = NANOSECONDS[scalar.unit or ""]
    counts = np.array([(each or 0) // step for each in times], object)
    return narrowed(cells, counts[codes], scalar)


def checked(cells: Cells, counts: Array, scalar: Scalar) -> Array:
    """Plain numbers in a field of times, unless they seem to be in another unit."""
    farthest = max(int(counts.min()), int(counts.max()), key=abs)
    if other := likelier_unit(farthest, scalar):
        raise cells.error(f"{other}; make the column one of timestamps")
    return counts


def calendar_durations(cells: Cells) -> Strings:
    parts = cells.numbers([("months", "<i4"), ("days", "<i4"), ("nanos", "<i8")])
    millis = parts["nanos"] // NANOSECONDS["ms"]
    words = np.stack([parts["months"], parts["days"], millis], axis=1)
    cells.refuse((words >> 32).any(1), "the interval is out of range for a duration")
    data = words.astype("<u4").view(np.uint8)
    return Strings(np.arange(len(data) + 1) * data.shape[1], data.ravel())


def as_message(cells: Cells, name: str) -> Cells:
    """ptars and protarrow write two of Google's common types as Arrow's own."""
    if (name, cells.family) == ("google.type.Date", "date"):
        days = cells.numbers().astype(np.int64) // (NANOSECONDS["days"] // _step(cells))
        months = days.astype("M8[D]").astype("M8[M]")
        years, month = np.divmod(months.astype(np.int64), 12)
        day = days - months.astype("M8[D]").astype(np.int64)
        parts = {"year": years + 1970, "month": month + 1, "day": day + 1}
    elif (name, cells.family) == ("google.type.TimeOfDay", "time"):
        seconds, nanos = np.divmod(
            cells.numbers().astype(np.int64) * _step(cells), _SECOND
        )
        parts = {"hours": seconds // 3600, "minutes": seconds // 60 % 60}
        parts |= {"seconds": seconds % 60, "nanos": nanos}
    else:
        return cells
    return cells.holding(pa.StructArray.from_arrays(parts.values(), list(parts)))


def _step(cells: Cells) -> int:
    type_ = cells.array.type
    if cells.family == "date":
        return NANOSECONDS["days" if type_ == pa.date32() else "ms"]
    return NANOSECONDS[type_.unit]
