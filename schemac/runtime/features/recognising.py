"""Telling from a field's name and values that it is not what its type suggests."""

import re

import numpy as np

from ..arrays import Array
from ..columns import Column, Numbers, Strings
from ..scalars import NANOSECONDS

# Fewer values than this show nothing.
_FEWEST = 30
_SAMPLE = 500
_NEARLY_ALL = 0.95
# The years 1995 and 2060, in seconds since 1970.
_EARLIEST, _LATEST = 7.9e8, 2.85e9

_TIME_WORDS = re.compile(
    r"time|stamp|date|epoch|unix|utc|expir|since|until|deadline|(?<!\w)(at|ts|on"
    r"|when|start|begin|end|from|to|first|last|seen|due|sent|s|secs?|seconds|\w+ed)\b"
)
_ID_WORDS = re.compile(r"\b((g?u|uu|row|user)?ids?|hash|serial|nonce|etag|pk)$")
_DATE = re.compile(rb"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")
_CODE = re.compile(rb"[\w+/=:.-]+")
_DECIMAL = re.compile(rb"-?\d*\.\d+(e.?\d+)?", re.IGNORECASE)
_HEX_RUN = re.compile(rb"(?=[a-f]*\d)[0-9a-f]{6,}|\d+", re.IGNORECASE)
_BASE_64 = re.compile(rb"(?=.*\d)[\w+/=-]{64,}")
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")


def epoch_unit(column: Column, name: str) -> str | None:
    """The unit in which nearly all the values are recent times, if there is one."""
    if not isinstance(column, Numbers) or column.values.ndim > 1:
        return None
    values = column.values[column.mask() & (column.values > 0)]
    is_named = bool(_TIME_WORDS.search(_words(name)))
    if len(values) < (1 if is_named else _FEWEST):
        return None
    if not is_named and _ID_WORDS.search(_words(name)):
        return None
    # Many other things are near 10^9, so seconds need a name that speaks of time.
    for unit in ("s", "ms", "us", "ns")[not is_named :]:
        per_second = 10**9 // NANOSECONDS[unit]
        is_recent = (values > _EARLIEST * per_second) & (values < _LATEST * per_second)
        if is_recent.mean() >= _NEARLY_ALL:
            return unit
    return None


def is_serial(column: Column, records: Array, name: str) -> bool:
    """Whether integers name their examples, rather than measure anything."""
    if not isinstance(column, Numbers) or column.values.ndim > 1:
        return False
    if column.values.dtype.kind not in "iu":
        return False
    is_set = column.mask() & (column.values != 0)
    values = column.values[is_set]
    if len(values) < _FEWEST:
        return False
    is_hash = np.ptp(np.quantile(values.astype(np.float64), [0.25, 0.75])) > 2**61
    is_named = _ID_WORDS.search(_words(name))
    return bool(is_hash or is_named) and _never_recur(values, records[is_set])


def is_dates(column: Strings) -> bool:
    sample = _sample(column)
    return bool(sample) and _mostly([_DATE.fullmatch(each) for each in sample])


def opaque_kind(column: Strings, records: Array, name: str) -> str | None:
    """What the values are, if no example shares one and their parts say nothing."""
    is_set = column.lengths > 0
    if not _never_recur(column.hashes()[is_set], records[is_set]):
        return None
    sample = _sample(column)
    if _mostly([_is_binary(each) or _BASE_64.fullmatch(each) for each in sample], 0.8):
        is_short = np.median(column.lengths[is_set]) <= 32
        return "an identifier" if is_short else "opaque data"
    if not _mostly([_CODE.fullmatch(e) and not _DECIMAL.fullmatch(e) for e in sample]):
        return None
    if _ID_WORDS.search(_words(name)) or _is_one_pattern(sample):
        return "an identifier"
    return None


def _is_one_pattern(sample: list[bytes]) -> bool:
    """Whether they are one template around long numbers, or tokens of one length."""
    if len({len(each) for each in sample}) == 1 and len(sample[0]) >= 16:
        return _mostly([re.search(rb"\d", each) for each in sample], 0.8)
    templates = [_HEX_RUN.sub(b"#", each) for each in sample]
    commonest = max(set(templates), key=templates.count)
    # Bare numbers of varying length may be amounts, and dotted ones addresses.
    is_number = commonest.strip(b"-") == b"#" and _mostly(
        [each.lstrip(b"-").isdigit() for each in sample]
    )
    if is_number or commonest.count(b"#") > 1:
        return False
    return _mostly([each == commonest for each in templates], 0.9)


def _never_recur(values: Array, records: Array) -> bool:
    """Whether nearly every value is found in just one example, over enough of them."""
    if np.count_nonzero(np.bincount(records)) < _FEWEST:
        return False
    order = np.argsort(values, kind="stable")
    values, records = values[order], records[order]
    starts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
    is_own = np.minimum.reduceat(records, starts) == np.maximum.reduceat(
        records, starts
    )
    counts = np.diff(starts, append=len(values))
    return bool(counts[is_own].sum() >= _NEARLY_ALL * len(values))


def _is_binary(value: bytes) -> bool:
    # The last character may have been cut.
    return (
        bool(_CONTROL.search(value)) or "\ufffd" in value.decode(errors="replace")[:-1]
    )


def _sample(column: Strings) -> list[bytes]:
    """The starts of some values that are not empty."""
    rows = np.flatnonzero(column.lengths)
    rows = rows[:: len(rows) // _SAMPLE + 1]
    lengths = np.minimum(column.lengths[rows], 256)
    return Strings.gather(column.data, column.offsets[rows], lengths).tolist()


def _mostly(outcomes: list[object], share: float = _NEARLY_ALL) -> bool:
    return sum(map(bool, outcomes)) >= share * len(outcomes)


def _words(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+", " ", name)
    return spaced.lower().strip()
