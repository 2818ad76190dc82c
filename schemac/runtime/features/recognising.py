"""Telling from a field's name and values that it is not what its type suggests."""

import re
from collections import Counter

import numpy as np

from ..arrays import Array
from ..columns import Column, Numbers, Strings
from ..scalars import NANOSECONDS

# Fewer values than this show nothing.
_FEWEST = 30
_FEWEST_LISTS = 10
_SAMPLE = 500
_NEARLY_ALL = 0.95
# A part that this many of the sampled values share is no accident.
_SHARED = 3
# The years 1995, 2060 and 2261, in seconds since 1970.
_EARLIEST, _LATEST, _NEVER = 7.9e8, 2.85e9, 9.2e9

_TIME_WORDS = re.compile(
    r"time|stamp|date|epoch|unix|utc|expir|since|until|deadline|(?<!\w)(at|ts|on"
    r"|when|start|begin|end|from|to|first|last|seen|due|sent|s|secs?|seconds|\w+ed)\b"
)
_AMOUNT_WORDS = re.compile(
    r"\b(bytes|bits|size|memory|count|total|amount|price|cents|balance|duration"
    r"|elapsed|latency|timeout|uptime|seed|speed)$|^(bytes|memory|amount|num|elapsed)\b"
)
_UNIT_WORDS = {
    "ms": re.compile(r"\b(ms|msecs?|milli(s|seconds)?)$"),
    "us": re.compile(r"\b(us|usecs?|micro(s|seconds)?)$"),
    "ns": re.compile(r"\b(ns|nsecs?|nano(s|seconds)?)$"),
}
_ID_WORDS = re.compile(r"\b((g?u|uu|row|user)?ids?|hash|serial|nonce|etag|pk)$")
_CODE_WORDS = re.compile(
    r"\b(ids?|code|type|kind|status|state|class|category|zip|area|tract|region)$"
)
_AMOUNT = re.compile(rb"-?(0|[1-9]\d{0,14})(\.\d+)?")
_DATE = re.compile(rb"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")
_CODE = re.compile(rb"[\w+/=:.-]+")
_DECIMAL = re.compile(rb"-?\d*\.\d+(e.?\d+)?", re.IGNORECASE)
_HEX_RUN = re.compile(rb"(?=[a-f]*\d)[0-9a-f]{6,}|\d+", re.IGNORECASE)
_BASE_64 = re.compile(rb"(?=.*\d)[\w+/=-]{64,}")
# Letters between separators, other than those that could be hexadecimal digits.
_WORD = re.compile(rb"(?<![^\W_])(?=[a-f]*[g-z])[a-z]{3,}(?![^\W_])", re.IGNORECASE)
_ADDRESS = re.compile(rb"://|\.[a-z]{2,}(/|$)|^\d+(\.\d+){3}", re.IGNORECASE)
_MEASURE = re.compile(rb"-?#[a-z]{0,3}", re.IGNORECASE)
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")


def epoch_unit(column: Column, name: str) -> str | None:
    """The unit in which nearly all the values are recent times, if there is one."""
    if not isinstance(column, Numbers) or column.values.ndim > 1:
        return None
    values = column.values[column.mask() & (column.values > 0)]
    words = _words(name)
    is_named = bool(_TIME_WORDS.search(words))
    if len(values) < (1 if is_named else _FEWEST):
        return None
    if _ID_WORDS.search(words) or _AMOUNT_WORDS.search(words):
        return None
    # Many other things are near 10^9, so seconds need a name that speaks of time.
    likely = ["s", "ms", "us", "ns"][not is_named :]
    # A second or two in nanoseconds is also near 10^9.
    stated = [unit for unit, word in _UNIT_WORDS.items() if word.search(words)]
    for unit in stated or likely:
        per_second = 10**9 // NANOSECONDS[unit]
        seconds = values / per_second
        # One value far in the future may stand for "never".
        if seconds.min() < _NEVER <= seconds.max():
            seconds = seconds[seconds < seconds.max()]
        if ((seconds > _EARLIEST) & (seconds < _LATEST)).mean() >= _NEARLY_ALL:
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


def is_amounts(column: Strings, name: str) -> bool:
    """Whether strings hold quantities, and not codes that are written in digits."""
    sample, words = _sample(column), _words(name)
    if (
        len(set(sample)) < _FEWEST
        or _CODE_WORDS.search(words)
        or _ID_WORDS.search(words)
    ):
        return False
    # Postcodes and telephone numbers are all as long.
    is_varied = len({len(each) for each in sample}) > 1 or b"." in sample[0]
    return is_varied and _mostly([_AMOUNT.fullmatch(each) for each in sample])


def count_codes(column: Column, name: str) -> int:
    """How many values there are, if recurring integers have the name of a code."""
    if not isinstance(column, Numbers) or column.values.dtype.kind not in "iu":
        return 0
    if column.values.ndim > 1 or not _CODE_WORDS.search(_words(name)):
        return 0
    count = len(np.unique(column.values))
    return count if len(column) >= _FEWEST and 2 < count <= len(column) / 5 else 0


def constant_length(lengths: Array) -> int:
    """That of enough lists that all have one above 1, apart from empty ones; or 0."""
    lengths = lengths[lengths > 0]
    is_constant = len(lengths) >= _FEWEST_LISTS and 1 < lengths.min() == lengths.max()
    return int(lengths[0]) if is_constant else 0


def opaque_kind(column: Strings, records: Array, name: str) -> str | None:
    """What the values are, if no example shares one and their parts say nothing."""
    is_set = column.lengths > 0
    if not _never_recur(column.hashes()[is_set], records[is_set]):
        return None
    sample = _sample(column)
    is_short = np.median(column.lengths[is_set]) <= 32
    if _is_binary(sample):
        return "an identifier" if is_short else "opaque data"
    if _share_words(sample):
        return None
    if _mostly([_BASE_64.fullmatch(each) for each in sample], 0.8):
        return "opaque data"
    if not _mostly([_CODE.fullmatch(e) and not _DECIMAL.fullmatch(e) for e in sample]):
        return None
    if _ID_WORDS.search(_words(name)):
        return "an identifier"
    is_address = _mostly([_ADDRESS.search(each) for each in sample], 0.5)
    return "an identifier" if not is_address and _is_one_pattern(sample) else None


def _share_words(sample: list[bytes]) -> bool:
    """Whether some values have a word that others lack, as in admin-7 and user-8."""
    counts = Counter(word for each in sample for word in set(_WORD.findall(each)))
    return any(_SHARED <= n <= len(sample) - _SHARED for n in counts.values())


def _is_one_pattern(sample: list[bytes]) -> bool:
    """Whether they are one template around a number, or long tokens of one length."""
    if len({len(each) for each in sample}) == 1 and len(sample[0]) >= 16:
        return _mostly([re.search(rb"\d", each) for each in sample], 0.8)
    templates = Counter(_HEX_RUN.sub(b"#", each) for each in sample)
    (commonest, count), *others = templates.most_common(2)
    # Bare numbers may be amounts, as may those with a unit; several are an address.
    is_amount = _MEASURE.fullmatch(commonest) and _mostly(
        [re.fullmatch(rb"-?\d+[a-zA-Z]{0,3}", each) for each in sample]
    )
    if is_amount or commonest.count(b"#") > 1 or (others and others[0][1] >= _SHARED):
        return False
    return count >= 0.9 * len(sample)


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


def _is_binary(sample: list[bytes]) -> bool:
    """Text in an encoding other than UTF-8 differs by having no control codes."""
    whole = b"".join(sample)
    if len(_CONTROL.findall(whole)) < len(whole) / 100:
        return False
    # The last character may have been cut.
    is_broken = ["\ufffd" in each.decode(errors="replace")[:-1] for each in sample]
    pairs = zip(sample, is_broken, strict=True)
    return _mostly([broken or _CONTROL.search(each) for each, broken in pairs], 0.8)


def _sample(column: Strings) -> list[bytes]:
    """The starts of some values that are not empty."""
    rows = np.flatnonzero(column.lengths)
    rows = rows[:: len(rows) // _SAMPLE + 1]
    lengths = np.minimum(column.lengths[rows], 256)
    return Strings.gather(column.data, column.offsets[rows], lengths).tolist()


def _mostly(outcomes: list[object], share: float = _NEARLY_ALL) -> bool:
    return sum(map(bool, outcomes)) >= share * len(outcomes)


def _words(name: str) -> str:
    # A union's branch is named after its type, which says nothing.
    name = re.sub(r"\.(int|long|float|double|string|bytes)$", "", name)
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+", " ", name)
    return spaced.lower().strip()
