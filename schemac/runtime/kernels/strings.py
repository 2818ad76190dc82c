"""Work on columns of strings, each stored as offsets into one array of bytes."""

from .decorators import inlined, kernel
from .indices import row_of
from .wire import Array, at, read_64, signed

# Checkpoints hold these hashes, so the function must never change.
FNV_OFFSET = 0xCBF29CE484222325 - (1 << 64)
FNV_PRIME = 0x100000001B3
VALUE, WORD, GRAM = 0, 1, 2

# How much of a long value is cut into pieces. Its hash covers all of it.
WORD_BYTES = 4096
GRAM_BYTES = 256
# A short value has at most this many pieces, about one for each character.
SHORT_PIECES = 48
ANY_LETTER = ord("a")


@inlined
def lower(byte: int) -> int:
    return byte + 32 if 65 <= byte <= 90 else byte


@kernel
def digest(data: Array, start: int, end: int, role: int) -> int:
    """FNV-1a, then mixed so that the low bits are good too."""
    value = FNV_OFFSET + role
    for position in range(start, end):
        byte = signed(data[at(position)])
        value = (value ^ (byte if role == VALUE else lower(byte))) * FNV_PRIME
    value = (value ^ (value >> 32 & 0xFFFFFFFF)) * 0x2545F4914F6CDD1D
    return value ^ (value >> 32 & 0xFFFFFFFF)


@kernel
def gather(data: Array, starts: Array, offsets: Array, out: Array) -> None:
    """Copy string `i` from `starts[i]` in `data` to `offsets[i]` in `out`."""
    for i in range(len(starts)):
        source, target, end = starts[i], offsets[i], offsets[i + 1]
        # Whole words where there is room; the next string overwrites the excess.
        if end + 8 <= len(out) and source + end - target + 8 <= len(data):
            while target < end:
                word = read_64(data, source)
                for byte in range(8):
                    out[at(target + byte)] = word >> 8 * byte
                source, target = source + 8, target + 8
        while target < end:
            out[at(target)] = data[at(source)]
            source, target = source + 1, target + 1


@kernel
def hash_all(offsets: Array, data: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] = digest(data, offsets[i], offsets[i + 1], VALUE)


@kernel
def intern(
    offsets: Array, data: Array, hashes: Array, table: Array, codes: Array, rows: Array
) -> int:
    """Number the distinct strings, and return how many there are.

    Fills `codes` with each string's number, and `rows` with each number's first string.
    `table` is zeroed scratch space, a power of two above the number of strings.
    """
    mask, count = len(table) - 1, 0
    for i in range(len(codes)):
        place, start = hashes[i] & mask, offsets[i]
        length = offsets[i + 1] - start
        while table[place]:
            other = rows[table[place] - 1]
            same = hashes[other] == hashes[i]
            if same and offsets[other + 1] - offsets[other] == length:
                for j in range(length):
                    same &= data[at(start + j)] == data[at(offsets[other] + j)]
                if same:
                    break
            place = (place + 1) & mask
        if not table[place]:
            rows[count] = i
            count += 1
            table[place] = count
        codes[i] = table[place] - 1
    return count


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
        is_valid = is_valid and byte & 0xC0 == 0x80
        code = code << 6 | byte & 0x3F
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
                    data[at(each)] = 0x80 | code & 0x3F
                    code >>= 6
                data[at(position)] = (0xF00 >> size | code) & 0xFF
            position += size


@inlined
def in_word(code: int) -> bool:
    return code >= 0x80 or 97 <= lower(code) <= 122 or 48 <= code <= 57


@inlined
def stands_alone(code: int) -> bool:
    """Signs beyond ASCII, and the characters of scripts that have no spaces."""
    if code < 0xE00:
        # Latin-1's signs, the Arabic comma and question mark, and the Indic full stop.
        return 0xA0 <= code <= 0xBF or code in (0x60C, 0x61F, 0x964)
    # Thai to Burmese, Khmer, then punctuation, symbols, East Asian scripts and emoji.
    return code < 0x10A0 or 0x1780 <= code < 0x1800 or code >= 0x2000


@kernel
def cut(offsets: Array, data: Array, ends: Array, out: Array) -> None:
    """Hash each string whole, by word, and by three characters, into `out`.

    Where no spaces mark the words, each character and each pair counts as one.
    `ends[i]` becomes the end of string `i`'s pieces. `most_pieces` gives the room.
    """
    count = 0
    for i in range(len(ends)):
        start, end = offsets[i], offsets[i + 1]
        out[count] = digest(data, start, end, VALUE)
        count += 1

        stop, word, position, last = min(end, start + WORD_BYTES), start, start, -1
        while position <= stop:
            code, size = character(data, position, stop) if position < stop else (0, 1)
            is_alone = stands_alone(code)
            if is_alone or not in_word(code):
                if word < position:
                    out[count] = digest(data, word, position, WORD)
                    count += 1
                word = position + size
            if is_alone:
                out[count] = digest(data, position, word, WORD)
                count += 1
                if last >= 0:
                    out[count] = digest(data, last, word, WORD)
                    count += 1
            last = position if is_alone else -1
            position += size

        # The window starts and ends short, which marks prefixes and suffixes.
        stop, first, second, third = min(end, start + GRAM_BYTES), start, start, start
        for position in range(start + 1, stop + 1):
            if position == stop or data[position] & 0xC0 != 0x80:
                out[count] = digest(data, first, position, GRAM)
                count += 1
                first, second, third = second, third, position
        if start < first:
            out[count] = ~digest(data, first, stop, GRAM)
            count += 1
        ends[i] = count


@kernel
def is_ascii(data: Array) -> bool:
    bits = 0
    for i in range(len(data)):
        bits |= data[at(i)]
    return bits < 0x80


@kernel
def most_pieces(offsets: Array) -> int:
    total = 0
    for i in range(len(offsets) - 1):
        length = offsets[i + 1] - offsets[i]
        total += min(length, WORD_BYTES) + min(length, GRAM_BYTES) + 2
    return total


@kernel
def to_tokens(
    offsets: Array,
    hashes: Array,
    known: Array,
    buckets: int,
    tokens: Array,
    shares: Array,
    wholes: Array,
) -> None:
    """Turn each text's pieces into rows of a vocabulary, and add the absent text.

    Only a text's first piece, its whole value, can be `known`.
    """
    for i in range(len(offsets) - 1):
        start, end = offsets[i], offsets[i + 1]
        share = (end - start) ** -0.5
        for piece in range(start, end):
            tokens[at(piece)] = 1 + hashes[at(piece)] % buckets
            shares[at(piece)] = share
        tokens[start] = row_of(known, buckets, hashes[start])
        wholes[i] = tokens[start] if end - start <= SHORT_PIECES else 0
    tokens[-1], shares[-1], wholes[-1] = 0, 1, 0
