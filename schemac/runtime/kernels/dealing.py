"""Dealing tapes out into the arrays of their columns, which share one buffer.

`measure` finds what a tape adds to each array, `place` lays the buffer out, and `deal`
appends to the arrays. All follow a plan with one row for each array. The tape is a
decoding kernel's, so its contents are trusted.
"""

from . import wire
from .decorators import inlined, kernel
from .strings import VALUE, digest
from .wire import ITEM_SLOT, OWNER_SLOT, Array, at, read_64, signed

# What an array holds. These have an item for each row of a table:
PRESENCE = 0
VALUES = 1
PAIRS = 2  # two items
# These are as long as the offsets before them say:
STRING_BYTES = 3
LINKS = 4
# These are offsets, so they start with a zero:
STRING_OFFSETS = 5
LINK_OFFSETS = 6  # of a field that holds one record or none
# These also put a table of items in the order of their owners, for the arrays after:
LIST_OFFSETS = 7
MAP_OFFSETS = 8  # leaves out the entries that the decoder pointed at row -1

# The columns of the plan.
KIND = 0
SHIFT = 1  # an item takes `1 << shift` bytes
TABLE = 2
SLOT = 3
# A row has a value when this slot holds `case`; always, if it is 0.
CASE_SLOT = 4
CASE = 5
OTHER = 6  # the table that links point into, or that owns a list
PLAN_SIZE = 7

# The rows of `bounds`, in which each array counts in its own items.
START, END, LIMIT = range(3)

# Strings are copied this much at a time, so every array has as much to spare.
STRIDE = 16
_LOW_HALF = 0xFFFFFFFF
# Keys are compared in pairs, so a larger map is left to the caller.
MOST_KEYS = 32


@inlined
def step_of(plan: Array, array: int) -> tuple[int, int, int, int, int, int]:
    row = plan[at(array)]
    return row[KIND], row[TABLE], row[SLOT], row[CASE_SLOT], row[CASE], row[OTHER]


@inlined
def rows_of(regions: Array, counts: Array, table: int) -> tuple[int, int, int]:
    """A table's first row, its rows' width, and how many there are."""
    place = wire.REGION_SIZE * table
    return (
        regions[at(place + wire.BASE)],
        regions[at(place + wire.WIDTH)],
        counts[at(table)],
    )


@inlined
def is_set(tape: Array, row: int, case_slot: int, case: int) -> bool:
    return case_slot == 0 or bool(tape[at(row + case_slot)] == case)


@inlined
def value_at(tape: Array, row: int, slot: int, case_slot: int, case: int) -> int:
    """A slot's value, or zero if another branch of its choice was set after it."""
    value: int = tape[at(row + slot)]
    return value if is_set(tape, row, case_slot, case) else 0


@inlined
def sort_items(
    tape: Array,
    first: int,
    width: int,
    count: int,
    owners: int,
    is_map: bool,
    room: Array,
) -> int:
    """A counting sort by owner, without dropped entries. Returns how many are kept."""
    for owner in range(owners + 1):
        room[at(owner)] = 0
    unsorted, kept = owners, 0
    for i in range(count):
        row = first + i * width
        if not (is_map and tape[at(row + ITEM_SLOT)] < 0):
            room[at(tape[at(row + OWNER_SLOT)] + 1)] += 1
            for slot in range(1, width + 1):
                room[at(unsorted + kept * width + slot)] = tape[at(row + slot)]
            kept += 1
    for owner in range(owners):
        room[at(owner + 1)] += room[at(owner)]
    for i in range(kept):
        source = unsorted + i * width
        cursor = at(room[at(source + OWNER_SLOT)])
        row = first + room[cursor] * width
        room[cursor] += 1
        for slot in range(1, width + 1):
            tape[at(row + slot)] = room[at(source + slot)]
    wire.clear(tape, first + kept * width, first + count * width)
    return kept


@kernel
def may_repeat_keys(
    data: Array,
    tape: Array,
    regions: Array,
    counts: Array,
    items: int,
    entries: int,
    slot: int,
    room: Array,
) -> bool:
    """False only if each owner's keys are distinct. A string's `slot` is negated."""
    first, width, count = rows_of(regions, counts, items)
    seen, owner = 0, -1
    for i in range(count):
        row = first + i * width
        if tape[at(row + OWNER_SLOT)] != owner:
            seen, owner = 0, tape[at(row + OWNER_SLOT)]
        if seen == MOST_KEYS:
            return True
        entry = wire.row_at(regions, entries, tape[at(row + ITEM_SLOT)])
        key = tape[at(entry + abs(slot))]
        start, key = key >> 32, key & _LOW_HALF
        if slot < 0:
            key = digest(data, start, start + key, signed(VALUE))
        for other in range(seen):
            if room[at(other)] == key:
                return True
        room[at(seen)] = key
        seen += 1
    return False


@kernel
def measure(
    tape: Array, regions: Array, counts: Array, plan: Array, room: Array, lengths: Array
) -> int:
    """Fill `lengths`, put the lists in order, and return the number of links."""
    links = 0
    for array in range(len(plan)):
        kind, table, slot, case_slot, case, other = step_of(plan, array)
        first, width, count = rows_of(regions, counts, table)
        length = 2 * count if kind == PAIRS else count
        if kind == STRING_BYTES:
            length = 0
            for i in range(count):
                value = value_at(tape, first + i * width, slot, case_slot, case)
                length += value & _LOW_HALF
        elif kind == LINKS:
            for i in range(count if case_slot else 0):
                length -= tape[at(first + i * width + case_slot)] != case
            links += length
        elif kind >= LIST_OFFSETS:
            length, is_map = counts[at(other)], kind == MAP_OFFSETS
            previous = signs = 0
            for i in range(count):
                owner = tape[at(first + i * width + OWNER_SLOT)]
                signs, previous = signs | owner - previous, owner
                if is_map:
                    signs |= tape[at(first + i * width + ITEM_SLOT)]
            if signs < 0:
                counts[at(table)] = sort_items(
                    tape, first, width, count, length, is_map, room
                )
        lengths[at(array)] = length
    return links


@kernel
def place(plan: Array, lengths: Array, tapes: float, bounds: Array) -> int:
    """Make room for so many tapes like the one measured. Returns the size in words."""
    words = 0
    for array in range(len(plan)):
        shift, is_offsets = plan[array, SHIFT], plan[array, KIND] >= STRING_OFFSETS
        size = lengths[array] << shift
        if tapes > 1:
            # Tapes differ by chance, and more so in their short arrays.
            size = signed(tapes * (1.0625 * size + 8 * size**0.5 + 16))
        size += 8 * is_offsets
        bounds[START, array] = 8 * words >> shift
        bounds[END, array] = bounds[START, array] + is_offsets
        bounds[LIMIT, array] = bounds[START, array] + (size >> shift)
        words += (size + STRIDE + 7) >> 3
    return words


@inlined
def write_64(out: Array, position: int, word: int) -> None:
    for byte in range(8):
        out[at(position + byte)] = word >> 8 * byte


@inlined
def copy(data: Array, source: int, out: Array, target: int, stop: int) -> None:
    if source + stop - target + STRIDE > len(data):
        while target < stop:
            out[at(target)] = data[at(source)]
            source, target = source + 1, target + 1
    # Whatever is written next overwrites the excess.
    while target < stop:
        low, high = read_64(data, source), read_64(data, source + 8)
        write_64(out, target, low)
        write_64(out, target + 8, high)
        source, target = source + STRIDE, target + STRIDE


@kernel
def deal(
    data: Array,
    tape: Array,
    regions: Array,
    counts: Array,
    plan: Array,
    lengths: Array,
    bounds: Array,
    sizes: Array,
    out8: Array,
    out32: Array,
    out64: Array,
) -> bool:
    """Append a measured tape to the arrays, unless one of them lacks the room.

    `sizes` counts each table's rows so far. The three outputs view the one buffer.
    """
    for array in range(len(plan)):
        if bounds[END, at(array)] + lengths[at(array)] > bounds[LIMIT, at(array)]:
            return False

    for array in range(len(plan)):
        kind, table, slot, case_slot, case, other = step_of(plan, array)
        first, width, count = rows_of(regions, counts, table)
        start, shift = bounds[END, at(array)], plan[at(array), SHIFT]
        end = bounds[END, at(array)] = start + lengths[at(array)]
        total = 0
        if kind >= STRING_OFFSETS:
            out64[at(bounds[START, at(array)])] = 0
            total = out64[at(start - 1)]

        if kind == PRESENCE:
            for i in range(count):
                out8[at(start + i)] = tape[at(first + i * width + case_slot)] == case
        elif kind == VALUES:
            for i in range(count):
                value = value_at(tape, first + i * width, slot, case_slot, case)
                if shift == 3:
                    out64[at(start + i)] = value
                elif shift == 2:
                    out32[at(start + i)] = value
                else:
                    out8[at(start + i)] = value
        elif kind == PAIRS:
            for i in range(count):
                row = first + i * width
                nanos = value_at(tape, row, slot + 1, case_slot, case)
                out64[at(start + 2 * i)] = value_at(tape, row, slot, case_slot, case)
                out64[at(start + 2 * i + 1)] = nanos << 32 >> 32
        elif kind == LINKS:
            base = sizes[at(other)]
            for i in range(count):
                out64[at(start)] = base + tape[at(first + i * width + slot)]
                start += is_set(tape, first + i * width, case_slot, case)
        elif kind == LINK_OFFSETS:
            for i in range(count):
                total += is_set(tape, first + i * width, case_slot, case)
                out64[at(start + i)] = total
        elif kind == STRING_BYTES:
            # The offsets are the array before, and are filled in the same pass.
            offset, origin = (
                bounds[END, at(array - 1)] - count,
                bounds[START, at(array)],
            )
            for i in range(count):
                value = value_at(tape, first + i * width, slot, case_slot, case)
                end = start + (value & _LOW_HALF)
                copy(data, value >> 32, out8, start, end)
                out64[at(offset + i)], start = end - origin, end
        elif kind != STRING_OFFSETS:
            for owner in range(start, end):
                out64[at(owner)] = 0
            for i in range(count):
                owner = start + tape[at(first + i * width + OWNER_SLOT)]
                out64[at(owner)] = total + i + 1
            for owner in range(start, end):
                total = out64[at(owner)] = max(total, out64[at(owner)])

    for table in range(len(counts)):
        sizes[at(table)] += counts[at(table)]
    return True
