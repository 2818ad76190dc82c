"""JSON Lines, read into the arena.

It reads only what plainly fits the schema. Any other line is marked, for Python to
rewrite or to refuse.
"""

import numpy as np

from . import wire
from .base import Array, Arrays, at, inlined, kernel, read_64, signed
from .literals import INFINITY, QUOTE, bits_of, read_number, read_string
from .wire import open_row

IRREGULAR = 8
# The kinds of value. A place in a document has an action for each.
STRING, INTEGER, REAL, FLAG, NULL, ARRAY, OBJECT = range(7)
KINDS = 7
# Two places are the same in every program: for a value that is ignored, or unknown.
IGNORED, UNKNOWN = range(2)

# An action is (operation, slot, case slot, case, a, b). Slot 0 discards the value.
REFUSE = 0
STORE = 1
STORE_AS_REAL = 2
OPEN = 3  # its members are a to b; member b has the place for all others
# These open a row in table a, and go on at place b:
RECORD = 4
ENTRY = 5  # which takes the key too
ITEM = 6
OTHER = 7  # an item of the map of other keys, which may have some already

# A member is (place, start, size, first word) of its name.
PLACE, START, SIZE, WORD = range(4)

_NEWLINE, _COMMA, _COLON, _BRACKET, _BRACE = b"\n,:[{"
_BLANKS = sum(1 << each for each in b" \t\r")
_WORDS = np.array(
    [
        (int.from_bytes(text[:7], "little"), len(text), kind, value)
        for text, kind, value in [
            (b"null", NULL, 0),
            (b"true", FLAG, 1),
            (b"false", FLAG, 0),
            (b"NaN", REAL, INFINITY | 1 << 51),
        ]
    ]
)


@inlined
def _skip_blanks(data: Array, position: int) -> int:
    while data[at(position)] <= 0x20 and _BLANKS >> signed(data[at(position)]) & 1:
        position += 1
    return position


@inlined
def _first_word(data: Array, start: int, size: int) -> int:
    return read_64(data, start) & (1 << 8 * min(size, 7)) - 1


@inlined
def _read_value(data: Array, position: int) -> tuple[int, int, int]:
    """Its kind, its value, and where it ends, or -1. A container is only opened."""
    byte = data[at(position)]
    if byte == QUOTE:
        end, after = read_string(data, position + 1)
        return STRING, position + 1 << 32 | end - position - 1, -1 if end < 0 else after
    if byte | 0x20 == _BRACE:
        return OBJECT if byte == _BRACE else ARRAY, 0, position + 1
    if byte < _COLON:
        value, is_whole, after = read_number(data, position)
        return INTEGER if is_whole else REAL, value, after
    for word in _WORDS:
        if _first_word(data, position, word[1]) == word[0]:
            return word[2], word[3], position + word[1]
    return NULL, 0, -1


@inlined
def _find(data: Array, key: int, program: Arrays, span: tuple[int, int, int]) -> int:
    """The member with this name, or else `last`. Keys mostly come in one order."""
    (_, members, names), (first, last, member) = program, span
    start, size = key >> 32, key & 0xFFFFFFFF
    word = _first_word(data, start, size)
    for _ in range(last - first):
        member = member + 1 if member + 1 < last else first
        if members[at(member), WORD] == word and members[at(member), SIZE] == size:
            own, same = members[at(member), START], 7
            while same < size and _first_word(data, start + same, size - same) == (
                _first_word(names, own + same, size - same)
            ):
                same += 7
            if same >= size:
                return member
    return last


@inlined
def _read_line(
    data: Array, position: int, program: Arrays, work: Arrays, root: int, items: int
) -> int:
    """The number of unknown keys, or a negated status. Row 0 gets the root's row."""
    (actions, members, _), (arena, regions, counts, stack) = program, work
    rows, place = (arena, regions, counts), root
    row = number = key = depth = unknown = known = signed(0)
    # The open container: its row, its members, the latest of them, and its last byte.
    owner_row = owner = first = last = member = closing = signed(0)
    while True:
        kind, value, position = _read_value(data, _skip_blanks(data, position))
        if position < 0:
            return -IRREGULAR
        if place != UNKNOWN:
            known += depth == 1
        elif kind != NULL:
            unknown, known = unknown + 1, known - (depth == 1)

        while True:
            a = at(place * KINDS + kind)
            operation, slot, case_slot = actions[a, 0], actions[a, 1], actions[a, 2]
            if case_slot:
                # The key came before.
                if arena[at(row + case_slot)] and operation != OTHER:
                    return -IRREGULAR
                arena[at(row + case_slot)] = actions[a, 3]
            if operation < RECORD:
                break
            opened, count = open_row(rows, actions[a, 4])
            if operation >= ITEM:
                arena[at(opened + wire.OWNER_SLOT)], items = number, items - 1
            else:
                arena[at(row + slot)], number = count, count
                if operation == ENTRY:
                    arena[at(opened + 1)] = key
            row, place = opened, actions[a, 5]

        position = _skip_blanks(data, position)
        if operation == REFUSE or items < 0:
            return -wire.TOO_MANY if items < 0 else -IRREGULAR
        if operation == OPEN:
            if depth == len(stack):
                return -wire.TOO_DEEP
            frame, depth = stack[at(depth)], depth + 1
            frame[0], frame[1], frame[2] = owner_row, owner, first
            frame[3], frame[4], frame[5] = last, member, closing
            owner_row, owner, first, last = row, number, actions[a, 4], actions[a, 5]
            member, closing = first - 1, 2 + (_BRACE if kind == OBJECT else _BRACKET)
        elif slot:
            arena[at(row + slot)] = value if operation == STORE else bits_of(value)

        if operation != OPEN or data[at(position)] == closing:
            while depth and data[at(position)] == closing:
                frame, depth = stack[at(depth - 1)], depth - 1
                owner_row, owner, first = frame[0], frame[1], frame[2]
                last, member, closing = frame[3], frame[4], frame[5]
                position = _skip_blanks(data, position + 1)
            if not depth:
                # With mostly unknown keys, it may be another kind of record.
                is_plain = data[at(position)] == _NEWLINE and known >= 0
                return unknown if is_plain else -IRREGULAR
            if data[at(position)] != _COMMA:
                return -IRREGULAR
            position = _skip_blanks(data, position + 1)

        if closing == _BRACKET + 2:
            found = member = min(member + 1, last)
        else:
            if data[at(position)] != QUOTE:
                return -IRREGULAR
            end, after = read_string(data, position + 1)
            key = position + 1 << 32 | end - position - 1
            position = _skip_blanks(data, after) + 1
            if end < 0 or data[at(position - 1)] != _COLON:
                return -IRREGULAR
            found = _find(data, key, program, (first, last, member))
            member = found if found < last else member
        row, number, place = owner_row, owner, members[at(found), PLACE]


@kernel
def decode(
    data: Array,
    starts: Array,
    program: Arrays,
    work: Arrays,
    root: int,
    items: int,
    marks: Array,
) -> None:
    """Mark each line as `_read_line` does. The arena is of use only if none failed."""
    arena, regions, counts, _, roots, stack, _ = work
    for line in range(len(starts)):
        own = arena, regions, counts, stack
        marks[line] = _read_line(data, starts[line], program, own, root, items)
        roots[line] = arena[1]
