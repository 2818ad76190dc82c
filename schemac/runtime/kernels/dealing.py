"""Dealing tapes out into the arrays of their columns, which share one buffer.

`measure` finds what a tape adds to each array, `place` lays the buffer out, and `deal`
appends to the arrays. All follow a plan with one row for each array. The tape is a
decoding kernel's, so its contents are trusted.
"""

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
SLOT = 3  # for a map, that of its entries' keys; negated if they are strings
# A row has a value when this slot holds `case`. Slot 0 always holds the row's table.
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
_MOST_KEYS = 32


@inlined
def step_of(plan: Array, array: int) -> tuple[int, int, int, int, int, int]:
    row = plan[at(array)]
    return row[KIND], row[TABLE], row[SLOT], row[CASE_SLOT], row[CASE], row[OTHER]


@inlined
def value_at(tape: Array, row: int, slot: int, case_slot: int, case: int) -> int:
    """A slot's value, or zero if another branch of its choice was set after it."""
    value: int = tape[at(row + slot)]
    return value if not case_slot or tape[at(row + case_slot)] == case else 0


@inlined
def sort_items(
    tape: Array, index: Array, first: int, last: int, owners: int, free: int
) -> None:
    """A counting sort of the rows from `first` to `last`, in the room from `free` on."""
    unsorted = free + owners + 1 - first
    for place in range(free, free + owners + 1):
        index[at(place)] = 0
    index[at(free)] = first
    for i in range(first, last):
        index[at(unsorted + i)] = index[at(i)]
        index[at(free + tape[at(index[at(i)] + OWNER_SLOT)] + 1)] += 1
    for place in range(free, free + owners):
        index[at(place + 1)] += index[at(place)]
    for i in range(first, last):
        row = index[at(unsorted + i)]
        cursor = at(free + tape[at(row + OWNER_SLOT)])
        index[at(index[cursor])] = row
        index[cursor] += 1


@inlined
def may_repeat_keys(
    data: Array,
    tape: Array,
    index: Array,
    first: int,
    last: int,
    entries: int,
    slot: int,
    free: int,
) -> bool:
    """False only if each owner's keys are distinct."""
    seen, owner = free, -1
    for i in range(first, last):
        row = index[at(i)]
        if tape[at(row + OWNER_SLOT)] != owner:
            seen, owner = free, tape[at(row + OWNER_SLOT)]
        if seen - free == _MOST_KEYS:
            return True
        key = tape[at(index[at(entries + tape[at(row + ITEM_SLOT)])] + abs(slot))]
        start, key = key >> 32, key & _LOW_HALF
        if slot < 0:
            key = digest(data, start, start + key, signed(VALUE))
        for other in range(free, seen):
            if index[at(other)] == key:
                return True
        index[at(seen)] = key
        seen += 1
    return False


@kernel
def measure(
    data: Array,
    tape: Array,
    top: int,
    widths: Array,
    counts: Array,
    plan: Array,
    index: Array,
    lengths: Array,
) -> tuple[int, bool]:
    """Fill `lengths`, and return the number of links and whether a key may repeat.

    `index` takes where each table's rows are listed in it, and then their addresses.
    It needs a word for each table, and three for each row.
    """
    free = len(counts)
    for table in range(len(counts)):
        index[at(table)] = free
        free += counts[at(table)]
    address = 0
    while address < top:
        cursor = at(tape[at(address)])
        index[at(index[cursor])] = address
        index[cursor] += 1
        address += widths[cursor]
    for table in range(len(counts)):
        index[at(table)] -= counts[at(table)]

    links, may_repeat = 0, False
    for array in range(len(plan)):
        kind, table, slot, case_slot, case, other = step_of(plan, array)
        first, length = index[at(table)], counts[at(table)]
        last = first + length
        if kind == PAIRS:
            length *= 2
        elif kind == STRING_BYTES:
            length = 0
            for i in range(first, last):
                value = value_at(tape, index[at(i)], slot, case_slot, case)
                length += value & _LOW_HALF
        elif kind == LINKS:
            for i in range(first, last if case_slot else first):
                length -= tape[at(index[at(i)] + case_slot)] != case
            links += length
        elif kind >= LIST_OFFSETS:
            kept, previous, is_sorted = first, 0, True
            for i in range(first, last):
                row = index[at(kept)] = index[at(i)]
                owner = tape[at(row + OWNER_SLOT)]
                is_sorted &= previous <= owner
                previous = owner
                if kind == LIST_OFFSETS or tape[at(row + ITEM_SLOT)] >= 0:
                    kept += 1
            counts[at(table)], length = kept - first, counts[at(other)]
            if not is_sorted:
                sort_items(tape, index, first, kept, length, free)
            if kind == MAP_OFFSETS and not may_repeat:
                entries = index[at(plan[at(array + 1), OTHER])]
                may_repeat = may_repeat_keys(
                    data, tape, index, first, kept, entries, slot, free
                )
        lengths[at(array)] = length
    return links, may_repeat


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
    counts: Array,
    plan: Array,
    index: Array,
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
        first, start = index[at(table)], bounds[END, at(array)]
        rows = range(first, first + counts[at(table)])
        end = bounds[END, at(array)] = start + lengths[at(array)]
        shift, gap = plan[at(array), SHIFT], start - first
        total = 0
        if kind >= STRING_OFFSETS:
            out64[at(bounds[START, at(array)])] = 0
            total = out64[at(start - 1)]

        if kind == PRESENCE:
            for i in rows:
                out8[at(gap + i)] = tape[at(index[at(i)] + case_slot)] == case
        elif kind == VALUES:
            for i in rows:
                value = value_at(tape, index[at(i)], slot, case_slot, case)
                if shift == 3:
                    out64[at(gap + i)] = value
                elif shift == 2:
                    out32[at(gap + i)] = value
                else:
                    out8[at(gap + i)] = value
        elif kind == PAIRS:
            for i in rows:
                row = index[at(i)]
                nanos = value_at(tape, row, slot + 1, case_slot, case)
                out64[at(start)] = value_at(tape, row, slot, case_slot, case)
                out64[at(start + 1)] = nanos << 32 >> 32
                start += 2
        elif kind == LINKS:
            base = sizes[at(other)]
            for i in rows:
                out64[at(start)] = base + tape[at(index[at(i)] + slot)]
                start += not case_slot or tape[at(index[at(i)] + case_slot)] == case
        elif kind == LINK_OFFSETS:
            for i in rows:
                total += tape[at(index[at(i)] + case_slot)] == case
                out64[at(gap + i)] = total
        elif kind == STRING_BYTES:
            # The offsets are the array before, and are filled in the same pass.
            gap = bounds[END, at(array - 1)] - lengths[at(array - 1)] - first
            origin = bounds[START, at(array)]
            for i in rows:
                value = value_at(tape, index[at(i)], slot, case_slot, case)
                end = start + (value & _LOW_HALF)
                copy(data, value >> 32, out8, start, end)
                out64[at(gap + i)], start = end - origin, end
        elif kind != STRING_OFFSETS:
            for owner in range(start, end):
                out64[at(owner)] = 0
            for i in rows:
                owner = start + tape[at(index[at(i)] + OWNER_SLOT)]
                out64[at(owner)] = total + i + 1 - first
            for owner in range(start, end):
                total = out64[at(owner)] = max(total, out64[at(owner)])

    for table in range(len(counts)):
        sizes[at(table)] += counts[at(table)]
    return True
