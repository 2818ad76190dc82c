"""Telling from a field's name and values that its numbers are no amounts."""

import re
from typing import Any

import numpy as np

from ...data.arrays import Array
from ...schema.scalars import NANOSECONDS
from ..identifiers import FEWEST, ID_WORDS, NEARLY_ALL, never_recur, words_of
from ..vocabulary import Vocabulary

# The years 1995, 2060 and 2261, in seconds since 1970.
_EARLIEST, _LATEST, _NEVER = 7.9e8, 2.85e9, 9.2e9
# A whole number has a vector of its own if it was seen this often.
_FEWEST_FOR_CODE, _MOST_CODES = 8, 4096
_TIME_WORDS = re.compile(
    r"time|stamp|date|epoch|unix|utc|expir|since|until|deadline|(?<!\w)(at|ts|on"
    r"|when|start|begin|end|from|to|first|last|seen|due|sent|s|secs?|seconds|\w+ed)\b"
)
_AMOUNT_WORDS = re.compile(
    r"\b(bytes|bits|size|memory|count|total|amount|price|cents|balance|duration"
    r"|elapsed|latency|timeout|uptime|seed|speed)$|^(bytes|memory|amount|num|elapsed)\b"
)
_UNIT_WORDS = {"ms": "milli", "us": "micro", "ns": "nano"}


def epoch_unit(values: Array, name: str) -> str | None:
    """The unit in which nearly all the values are recent times, if there is one."""
    values, words = values[values > 0], words_of(name)
    is_named = bool(_TIME_WORDS.search(words))
    is_other = ID_WORDS.search(words) or _AMOUNT_WORDS.search(words)
    if is_other or len(values) < (1 if is_named else FEWEST):
        return None
    # A second or two in nanoseconds is near 10^9 too, so a stated unit is the only one.
    stated = [
        unit
        for unit, word in _UNIT_WORDS.items()
        if re.search(rf"\b({unit}(ecs?)?|{word}(s|seconds)?)$", words)
    ]
    # So are many other things, and seconds need a name that speaks of time.
    for unit in stated or ["s", *_UNIT_WORDS][not is_named :]:
        seconds = values / (10**9 // NANOSECONDS[unit])
        # One value far in the future may stand for "never".
        if seconds.min() < _NEVER <= seconds.max():
            seconds = seconds[seconds < seconds.max()]
        if ((seconds > _EARLIEST) & (seconds < _LATEST)).mean() >= NEARLY_ALL:
            return unit
    return None


def is_serial(values: Any, records: Array, name: str) -> bool:
    """Whether integers name their examples, rather than measure anything."""
    values, records = values[values != 0], records[values != 0]
    if values.dtype.kind not in "iu" or len(values) < FEWEST:
        return False
    is_hash = np.ptp(np.quantile(values.astype(np.float64), [0.25, 0.75])) > 2**61
    return bool(is_hash or ID_WORDS.search(words_of(name))) and never_recur(
        values, records
    )


def codes_of(values: Array, contexts: Array) -> Array:
    """A key for each value in its context."""
    keys: Array = (values + 0.0).view(np.int64) ^ contexts
    return keys


def fit_codes(values: Array, present: Array, contexts: Array, bins: int) -> Vocabulary:
    """Whole numbers that recur may be codes, whose order means nothing."""
    usable = present & np.isfinite(values)
    is_whole = usable & (values == np.floor(values))
    # Where fractions occur too, the whole values are amounts like any other.
    is_whole &= ~np.isin(contexts, np.unique(contexts[usable & ~is_whole]))
    codes = codes_of(values, contexts)[is_whole]
    keys, firsts, counts = np.unique(codes, return_index=True, return_counts=True)
    # Where there are few values, the ramps already tell them all apart.
    owners = np.unique(contexts[is_whole][firsts], return_inverse=True)[1]
    is_varied = np.bincount(owners)[owners] > bins + 1
    is_code = is_varied & (counts >= _FEWEST_FOR_CODE)
    if counts[is_code].sum() <= counts[is_varied].sum() / 2:
        return Vocabulary()
    found = Vocabulary.fit(keys[is_code], counts[is_code], _MOST_CODES)
    return found.counting(found.rows(keys), counts)
