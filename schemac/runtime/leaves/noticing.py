"""Telling from a field's name and values whether it holds identifiers or times."""

import re
from collections import Counter
from typing import Any

import numpy as np

from ..data.columns import Array, Strings
from ..schema.scalars import NANOSECONDS

# Fewer values than this show nothing.
FEWEST = 30
NEARLY_ALL = 0.95
_FEW_EXAMPLES = 10
ID_WORDS = re.compile(r"\b((g?u|uu|row|user)?ids?|hash|serial|nonce|etag|pk)$")
TO_READ = "so it is muted; to read it anyway, compile with"
# A part that this many of the sampled values share is no accident.
_SHARED, _SAMPLE = 3, 500
_CODE = rb"(?i)\A(?!-?\d*\.\d+(e.?\d+)?\Z)[\w+/=:.-]+\Z"
_BASE_64 = rb"\A(?=.*\d)[\w+/=-]{64,}\Z"
_ADDRESS = rb"(?i)://|\.[a-z]{2,}(/|$)|^\d+(\.\d+){3}"
_MEASURE = rb"\A-?\d+[a-zA-Z]{0,3}\Z"
_HEX_RUN = re.compile(rb"(?i)(?=[a-f]*\d)[0-9a-f]{6,}|\d+")
# Letters between separators, other than those that could be hexadecimal digits.
_WORD = re.compile(rb"(?i)(?<![^\W_])(?=[a-f]*[g-z])[a-z]{3,}(?![^\W_])")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
# The years 1995, 2060 and 2261, in seconds since 1970.
_EARLIEST, _LATEST, _NEVER = 7.9e8, 2.85e9, 9.2e9
TIME_WORDS = re.compile(
    r"time|stamp|date|epoch|unix|utc|expir|since|until|deadline|(?<!\w)(at|ts|on"
    r"|when|start|begin|end|from|to|first|last|seen|due|sent|s|secs?|seconds|\w+ed)\b"
)
_AMOUNT_WORDS = re.compile(
    r"\b(bytes|bits|size|memory|count|total|amount|price|cents|balance|duration"
    r"|elapsed|latency|timeout|uptime|seed|speed)$|^(bytes|memory|amount|num|elapsed)\b"
)
_UNIT_WORDS = {"ms": "milli", "us": "micro", "ns": "nano"}


def words_of(name: str) -> str:
    # A union's branch is named after its type, which says nothing.
    name = re.sub(r"\.(int|long|float|double|string|bytes)$", "", name)
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+", " ", name).lower().strip()


def _never_recur(values: Array, records: Array) -> bool:
    """Whether nearly every value is found in just one example, over enough of them."""
    if np.count_nonzero(np.bincount(records)) < FEWEST:
        return False
    return bool((~is_shared(values, records)).mean() >= NEARLY_ALL)


def is_shared(values: Array, records: Array) -> Array:
    """Whether another example has each value. A checkpoint keeps only those that do.

    Among very few examples, any repeat counts, or there would be nothing to keep.
    """
    if np.count_nonzero(np.bincount(records)) < _FEW_EXAMPLES:
        records = np.arange(len(values))
    _, firsts, codes = np.unique(values, return_index=True, return_inverse=True)
    return np.asarray(np.bincount(codes, records != records[firsts][codes])[codes] > 0)


def blurred(ordered: Array, records: Array) -> Array:
    """Sorted values, with none that only one example has."""
    if (is_common := is_shared(ordered, records)).all() or len(ordered) < 4:
        return ordered
    if np.count_nonzero(np.bincount(records)) < _FEW_EXAMPLES:
        records = np.arange(len(ordered))
    # An extreme would show through any mean, so the next example's takes its place.
    low, high = (
        ordered[end] if is_common[end] else ordered[records != records[end]][end]
        for end in (0, -1)
    )
    distinct, codes = np.unique(ordered.clip(low, max(low, high)), return_inverse=True)
    places = np.arange(len(distinct))
    inwards = places + np.sign(len(distinct) / 2 - 0.75 - places).astype(int)
    means = (2 * distinct + distinct[inwards.clip(0, len(distinct) - 1)]) / 3
    return np.sort(np.where(is_common, ordered, means[codes]))


def is_serial(values: Any, records: Array, name: str) -> bool:
    """Whether integers name their examples, rather than measure anything."""
    values, records = values[values != 0], records[values != 0]
    if values.dtype.kind not in "iu" or len(values) < FEWEST:
        return False
    is_hash = np.ptp(np.quantile(values.astype(np.float64), [0.25, 0.75])) > 2**61
    is_named = bool(ID_WORDS.search(words_of(name)))
    return (is_hash or is_named) and _never_recur(values, records)


def sample_of(column: Strings) -> list[bytes]:
    """The starts of some values that are not empty."""
    rows = np.flatnonzero(column.lengths)
    return column.take(rows[:: len(rows) // _SAMPLE + 1], longest=256).tolist()


def _mostly(sample: list[bytes], pattern: bytes, share: float = NEARLY_ALL) -> bool:
    return sum(bool(re.search(pattern, e)) for e in sample) >= share * len(sample) > 0


def opaque_kind(column: Strings, records: Array, name: str) -> str | None:
    """What the values are, if no example shares one and their parts say nothing."""
    is_set, sample = column.lengths > 0, sample_of(column)
    if not _never_recur(column.hashes()[is_set], records[is_set]):
        return None
    if _is_binary(sample):
        is_short = np.median(column.lengths[is_set]) <= 32
        return "an identifier" if is_short else "opaque data"
    # Some values may have a word that others lack, as in admin-7 and user-8.
    words = Counter(word for each in sample for word in set(_WORD.findall(each)))
    if any(_SHARED <= count <= len(sample) - _SHARED for count in words.values()):
        return None
    if _mostly(sample, _BASE_64, 0.8):
        return "opaque data"
    is_patterned = not _mostly(sample, _ADDRESS, 0.5) and _is_one_pattern(sample)
    is_identifier = is_patterned or ID_WORDS.search(words_of(name))
    return "an identifier" if is_identifier and _mostly(sample, _CODE) else None


def _is_one_pattern(sample: list[bytes]) -> bool:
    """Whether they are one template around a number, or long tokens of one length."""
    if len({len(each) for each in sample}) == 1 and len(sample[0]) >= 16:
        return _mostly(sample, rb"\d", 0.8)
    templates = Counter(_HEX_RUN.sub(b"#", each) for each in sample)
    (commonest, count), *others = templates.most_common(2)
    # Bare numbers may be amounts, as may those with a unit; several are an address.
    is_plain = commonest.count(b"#") < 2 and not _mostly(sample, _MEASURE)
    is_only = count >= 0.9 * len(sample) and all(n < _SHARED for _, n in others)
    return is_plain and is_only


def _is_binary(sample: list[bytes]) -> bool:
    """Text in an encoding other than UTF-8 differs by having no control codes."""
    # Each text's last character may have been cut.
    texts = [each.decode(errors="replace") for each in sample]
    odd = sum(bool(_CONTROL.search(each)) or "\ufffd" in each[:-1] for each in texts)
    is_dense = len(_CONTROL.findall("".join(texts))) >= sum(map(len, sample)) / 100
    return is_dense and odd >= 0.8 * len(sample)


def epoch_unit(values: Array, name: str) -> str | None:
    """The unit in which nearly all the values are recent times, if there is one."""
    values, words = values[values > 0], words_of(name)
    is_named = bool(TIME_WORDS.search(words))
    is_other = ID_WORDS.search(words) or _AMOUNT_WORDS.search(words)
    if is_other or len(values) < (1 if is_named else FEWEST):
        return None
    # A second or two in nanoseconds is near 10^9 too, so a stated unit is the only one.
    endings = {u: rf"\b({u}(ecs?)?|{w}(s|seconds)?)$" for u, w in _UNIT_WORDS.items()}
    stated = [unit for unit, ending in endings.items() if re.search(ending, words)]
    # So are many other things, and seconds need a name that speaks of time.
    for unit in stated or (["s", *endings] if is_named else endings):
        seconds = values / (10**9 // NANOSECONDS[unit])
        # One value far in the future may stand for "never".
        if seconds.min() < _NEVER <= seconds.max():
            seconds = seconds[seconds < seconds.max()]
        if ((seconds > _EARLIEST) & (seconds < _LATEST)).mean() >= NEARLY_ALL:
            return unit
    return None
