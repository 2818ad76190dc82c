"""Cutting strings into hashed pieces: the whole, its words and its trigrams."""

from .arrays import GRAM, WORD, digest, lower, place_of
from .base import Array, at, inlined, kernel, signed

# How much of a long value is cut into pieces. Its hash covers all of it.
WORD_BYTES, GRAM_BYTES = 4096, 256
# A short value has at most this many pieces, about one for each character.
SHORT_PIECES = 48
ANY_LETTER = ord("a")


@inlined
def character(data: Array, position: int, end: int) -> tuple[int, int]:
    """A code point and its length in bytes. A byte that is no UTF-8 is a letter."""
    code = signed(data[at(position)])
    if code < 0x80:
        return code, 1
    size = 2 if code < 0xE0 else 3 if code < 0xF0 else 4
    is_valid = 0xC2 <= code <= 0xF4 and position + size <= end
    code &= 0x7F >> size
    for each in range(position + 1, min(position + size, end)):
        byte = signed(data[at(each)])
        is_valid, code = is_valid and byte & 0xC0 == 0x80, code << 6 | byte & 0x3F
    return (code, size) if is_valid and code >= 0x80 else (ANY_LETTER, 1)


@kernel
def fold_case(offsets: Array, data: Array, small: Array) -> None:
    """Replace code points beyond ASCII by their entries in `small`, in place."""
    for i in range(len(offsets) - 1):
        position, end = offsets[i], offsets[i + 1]
        while position < end:
            code, size = character(data, position, end)
            if size > 1 and code < len(small) and small[code] != code:
                code = signed(small[code])
                for each in range(position + size - 1, position, -1):
                    data[at(each)], code = 0x80 | code & 0x3F, code >> 6
                data[at(position)] = (0xF00 >> size | code) & 0xFF
            position += size


@inlined
def stands_alone(code: int) -> bool:
    """Signs beyond ASCII, and the characters of scripts that have no spaces."""
    if code < 0xE00:
        # Latin-1's signs, the Arabic comma and question mark, and the Indic full stop.
        return 0xA0 <= code <= 0xBF or code in (0x60C, 0x61F, 0x964)
    # Thai to Burmese, Khmer, then punctuation, symbols, East Asian scripts and emoji.
    return code < 0x10A0 or 0x1780 <= code < 0x1800 or code >= 0x2000


@kernel
def cut(
    offsets: Array, data: Array, gram_bytes: int, wholes: Array, ends: Array, out: Array
) -> None:
    """Put each string's hash from `wholes` in `out`, then its words' and trigrams'.

    Where no spaces mark the words, each character and each pair counts as one.
    """
    count = 0
    for i in range(len(wholes)):
        start, end = offsets[i], offsets[i + 1]
        out[count], count = wholes[i], count + 1

        stop, word, position, last = min(end, start + WORD_BYTES), start, start, -1
        while position <= stop:
            code, size = character(data, position, stop) if position < stop else (0, 1)
            is_alone = stands_alone(code)
            is_letter = code >= 0x80 or 97 <= lower(code) <= 122 or 48 <= code <= 57
            if is_alone or not is_letter:
                if word < position:
                    out[count], count = digest(data, word, position, WORD), count + 1
                word = position + size
            if is_alone:
                out[count], count = digest(data, position, word, WORD), count + 1
                if last >= 0:
                    out[count], count = digest(data, last, word, WORD), count + 1
            last, position = position if is_alone else -1, position + size

        # The window starts and ends short, which marks prefixes and suffixes.
        stop, first, second, third = min(end, start + gram_bytes), start, start, start
        for position in range(start + 1, stop + 1):
            if position == stop or data[position] & 0xC0 != 0x80:
                out[count], count = digest(data, first, position, GRAM), count + 1
                first, second, third = second, third, position
        if start < first:
            out[count], count = ~digest(data, first, stop, GRAM), count + 1
        ends[i] = count


@kernel
def to_tokens(
    offsets: Array, pieces: Array, known: Array, buckets: int, shares: Array, out: Array
) -> None:
    """Turn pieces into rows of a vocabulary, in place. Only a whole can be `known`."""
    for i in range(len(out)):
        start, end = offsets[i], offsets[i + 1]
        place, share = place_of(known, pieces[start]), (end - start) ** -0.5
        for piece in range(start, end):
            pieces[at(piece)] = 1 + pieces[at(piece)] % buckets
            shares[at(piece)] = share
        pieces[start] = pieces[start] if place < 0 else 1 + buckets + place
        # The row of the whole value, if that is short.
        out[i] = pieces[start] if end - start <= SHORT_PIECES else 0
