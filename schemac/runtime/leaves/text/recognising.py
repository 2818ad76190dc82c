"""Telling from a field's name and values that its strings are not for reading."""

import re
from collections import Counter

import numpy as np

from ...data.arrays import Array
from ...data.columns import Strings
from ..identifiers import ID_WORDS, NEARLY_ALL, never_recur, words_of

# A part that this many of the sampled values share is no accident.
_SHARED, _SAMPLE = 3, 500
DATE = rb"\A\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?\Z"
_CODE = rb"(?i)\A(?!-?\d*\.\d+(e.?\d+)?\Z)[\w+/=:.-]+\Z"
_BASE_64 = rb"\A(?=.*\d)[\w+/=-]{64,}\Z"
_ADDRESS = rb"(?i)://|\.[a-z]{2,}(/|$)|^\d+(\.\d+){3}"
_MEASURE = rb"\A-?\d+[a-zA-Z]{0,3}\Z"
_HEX_RUN = re.compile(rb"(?i)(?=[a-f]*\d)[0-9a-f]{6,}|\d+")
# Letters between separators, other than those that could be hexadecimal digits.
_WORD = re.compile(rb"(?i)(?<![^\W_])(?=[a-f]*[g-z])[a-z]{3,}(?![^\W_])")
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")


def sample_of(column: Strings) -> list[bytes]:
    """The starts of some values that are not empty."""
    rows = np.flatnonzero(column.lengths)
    return column.take(rows[:: len(rows) // _SAMPLE + 1], longest=256).tolist()


def mostly(sample: list[bytes], pattern: bytes, share: float = NEARLY_ALL) -> bool:
    return sum(bool(re.search(pattern, e)) for e in sample) >= share * len(sample) > 0


def opaque_kind(column: Strings, records: Array, name: str) -> str | None:
    """What the values are, if no example shares one and their parts say nothing."""
    is_set, sample = column.lengths > 0, sample_of(column)
    if not never_recur(column.hashes()[is_set], records[is_set]):
        return None
    if _is_binary(sample):
        is_short = np.median(column.lengths[is_set]) <= 32
        return "an identifier" if is_short else "opaque data"
    # Some values may have a word that others lack, as in admin-7 and user-8.
    words = Counter(word for each in sample for word in set(_WORD.findall(each)))
    if any(_SHARED <= count <= len(sample) - _SHARED for count in words.values()):
        return None
    if mostly(sample, _BASE_64, 0.8):
        return "opaque data"
    is_patterned = not mostly(sample, _ADDRESS, 0.5) and _is_one_pattern(sample)
    is_identifier = is_patterned or ID_WORDS.search(words_of(name))
    return "an identifier" if is_identifier and mostly(sample, _CODE) else None


def _is_one_pattern(sample: list[bytes]) -> bool:
    """Whether they are one template around a number, or long tokens of one length."""
    if len({len(each) for each in sample}) == 1 and len(sample[0]) >= 16:
        return mostly(sample, rb"\d", 0.8)
    templates = Counter(_HEX_RUN.sub(b"#", each) for each in sample)
    (commonest, count), *others = templates.most_common(2)
    # Bare numbers may be amounts, as may those with a unit; several are an address.
    is_plain = commonest.count(b"#") < 2 and not mostly(sample, _MEASURE)
    return (
        is_plain and count >= 0.9 * len(sample) and all(n < _SHARED for _, n in others)
    )


def _is_binary(sample: list[bytes]) -> bool:
    """Text in an encoding other than UTF-8 differs by having no control codes."""
    whole = b"".join(sample)
    # The last character may have been cut.
    odd = [
        e
        for e in sample
        if _CONTROL.search(e) or "\ufffd" in e.decode(errors="replace")[:-1]
    ]
    return len(_CONTROL.findall(whole)) >= len(whole) / 100 and len(odd) >= 0.8 * len(
        sample
    )
