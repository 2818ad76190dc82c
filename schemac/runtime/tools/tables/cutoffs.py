"""Cutoffs and horizons, as people write them."""

import re
from datetime import timedelta
from fractions import Fraction

import numpy as np

from ...data.columns import Numbers
from ...data.conversions import instants
from ...data.cutoffs import Times
from ...data.tests import EARLIEST_DATE
from ...schema.errors import UsageError
from ...schema.literals import parse_number
from ...schema.scalars import DOUBLE, INT64, NANOSECONDS
from . import cells

_EARLIEST_EPOCH = EARLIEST_DATE // NANOSECONDS["s"]
# In 2255. Later times do not fit in 64 bits, and would all count as one.
_LATEST = 9 * 10**18
_CENTURY = 36_525 * NANOSECONDS["days"]
# "m" is left out: it could be minutes or months.
_SECONDS = {
    "s|secs?|seconds?": 1,
    "mins?|minutes?": 60,
    "h|hrs?|hours?": 3600,
    "d|days?": 86_400,
    "w|weeks?": 7 * 86_400,
}


def read(text: str, times: Times) -> int:
    try:
        return read_cutoffs([text], times)[0]
    except cells.CellError as error:
        own = times.schema.joins and times.schema.time
        other = f" or '{own}'" if own else ""
        reason = f"without --labels it is a time{other}, and '{text}' {error}"
        raise UsageError(f"--cutoff: {reason}") from None


def read_cutoffs(texts: list[str], times: Times) -> list[int]:
    """Dates, or numbers: an epoch time in any unit, or else in the events' own unit."""
    numbers = [n for n in map(parse_number, texts) if n is not None]
    is_dated = times.newest >= EARLIEST_DATE
    is_compact = is_dated and all(re.fullmatch(r"[12]\d{7}", each) for each in texts)
    if len(numbers) < len(texts) or is_compact:
        return [max(1 - 2**63, min(t, 2**63 - 1)) for t in cells.read_times(texts)]

    if is_dated and any(rounded := list(map(cells.is_rounded, texts))):
        reason = "may have been rounded by a spreadsheet; save it with all its digits"
        raise cells.CellError(rounded.index(True), reason)
    is_whole = all(isinstance(each, int) and abs(each) < 2**63 for each in numbers)
    values = np.array(numbers, np.int64 if is_whole else np.float64)
    unit = times.unit
    if is_dated and values.min() >= _EARLIEST_EPOCH:
        unit = None
    elif is_dated and unit != "days":
        reason = "looks like a spreadsheet's day number; format the column as a date"
        raise cells.CellError(int(values.argmin()), reason)
    scalar = INT64 if is_whole else DOUBLE
    found: list[int] = instants(Numbers(values), scalar, unit).tolist()
    if max(found) > _LATEST:
        reason = "is too large for a time since 1970; write dates as 2024-05-31"
        raise cells.CellError(found.index(max(found)), reason)
    return found


def as_stored(horizon: object) -> str:
    if not isinstance(horizon, timedelta):
        return str(horizon)
    is_days = horizon == timedelta(horizon.days)
    return f"{horizon.days}d" if is_days else f"{horizon.total_seconds():.15g}s"


def read_horizon(horizon: object, times: Times) -> int:
    """In nanoseconds. A plain number is in the unit of times that are plain numbers."""
    horizon = as_stored(horizon)
    found = re.fullmatch(r"\s*(\d{1,18}(?:\.\d+)?)\s*([a-z]*)\s*", str(horizon).lower())
    steps = {words: count * 10**9 for words, count in _SECONDS.items()}
    scalars = times.schema.find(next(iter(times.clocks.values())).field).scalars
    if all(each.scalar.meaning == "number" for each in scalars):
        steps[""] = NANOSECONDS[times.unit or "s"]
    for words, step in steps.items():
        length = found and re.fullmatch(words, found[2]) and Fraction(found[1]) * step
        if length and 1 <= length < _CENTURY:
            return int(length)
    raise UsageError(
        f"--horizon {horizon}: write a length of time such as 28d, 4w, 12h, 30min or "
        "90s, above zero and below a century"
    )


def check_horizon(horizon: object, times: Times) -> None:
    """Now that the times are known: whether it can be in their unit."""
    is_plain = parse_number(str(horizon).strip()) is not None
    is_dated = times.newest >= EARLIEST_DATE
    if not times.unit and is_plain == is_dated and times.newest > -_LATEST:
        field = next(iter(times.clocks.values())).field
        advice = "with a unit, such as 28d" if is_dated else "as a number like its own"
        kind = "dates" if is_dated else "numbers with no unit"
        raise UsageError(f"'{field}' holds {kind}, so give --horizon {advice}")
