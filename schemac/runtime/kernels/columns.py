"""Copying decoded rows from an arena into the arrays of their columns.

`measure` finds what the rows add to each array, and `append` adds it. Both follow a
plan with one row for each array. A decoding kernel filled the arena, so it is trusted.
"""

from . import wire
from .arrays import VALUE, digest, mix
from .base import STRIDE, Array, Arrays, at, copy, inlined, kernel, signed
from .wire import ITEM_SLOT, OWNER_SLOT

# What an array holds. PAIRS has two items for each row of a table.
PRESENCE, VALUES, PAIRS, STRING_BYTES, LINKS = range(5)
# Offsets, which start with a zero: of strings, and of fields with one record or none.
STRING_OFFSETS, LINK_OFFSETS = 5, 6
# These also put a table of items in the order of their owners, for the arrays after.
# A map's leave out the entries that point at row -1.
LIST_OFFSETS, MAP_OFFSETS = 7, 8

# The columns of the plan. An item takes `1 << shift` bytes. A row has a value when its
# case slot is 0 or holds the case. OTHER is the table linked to, or a list's owner.
KIND, SHIFT, TABLE, SLOT, CASE_SLOT, CASE, OTHER = range(7)
# The rows of `bounds`, in which each array counts in its own items.
START, END, LIMIT = range(3)
LOW_HALF = 0xFFFFFFFF
# A table's first row, its rows' width, and how many there are.
Span = tuple[int, int, int]


@inlined
def step_of(plan: Array, array: int) -> tuple[int, int, int, int, int, int]:
    row = plan[at(array)]
    return row[KIND], row[TABLE], row[SLOT], row[CASE_SLOT], row[CASE], row[OTHER]


@inlined
def rows_of(regions: Array, counts: Array, table: int) -> Span:
    region = regions[at(wire.REGION_SIZE * table) :]
    return region[wire.BASE], region[wire.WIDTH], counts[at(table)]


@inlined
def is_set(arena: Array, row: int, case_slot: int, case: int) -> bool:
    return case_slot == 0 or bool(arena[at(row + case_slot)] == case)


@inlined
def value_at(arena: Array, row: int, slot: int, case_slot: int, case: int) -> int:
    """A slot's value, or zero if another branch of its choice was set after it."""
    value: int = arena[at(row + slot)]
    return value if is_set(arena, row, case_slot, case) else 0


@inlined
def sort_items(arena: Array, rows: Span, owners: int, is_map: bool, room: Array) -> int:
    """A counting sort by owner, without dropped entries. Returns how many are kept."""
    (first, width, count), kept = rows, 0
    room[: owners + 1] = 0
    for i in range(count):
        row = first + i * width
        if not (is_map and arena[at(row + ITEM_SLOT)] < 0):
            room[at(arena[at(row + OWNER_SLOT)] + 1)] += 1
            for slot in range(1, width + 1):
                room[at(owners + kept * width + slot)] = arena[at(row + slot)]
            kept += 1
    for owner in range(owners):
        room[at(owner + 1)] += room[at(owner)]
    for source in range(owners, owners + kept * width, width):
        cursor = at(room[at(source + OWNER_SLOT)])
        row, room[cursor] = first + room[cursor] * width, room[cursor] + 1
        for slot in range(1, width + 1):
            arena[at(row + slot)] = room[at(source + slot)]
    arena[first + kept * width + 1 : first + count * width + 1] = 0
    return kept


@kernel
def drop_repeated_keys(data: Array, rows: Arrays, map_: Array, seen: Array) -> None:
    """Of a map's entries with one key, keep the last. `seen` is an empty hash table."""
    (arena, regions, counts), mask = rows, len(seen) - 1
    # `bits` marks those of a number that count. For strings it is 0, and sizes count.
    table, entries, slot, bits = map_
    first, width, count = rows_of(regions, counts, table)
    for row in range(first, first + count * width, width):
        owner, entry = arena[row + OWNER_SLOT], arena[row + ITEM_SLOT]
        if entry < 0:
            continue
        key = arena[wire.row_at(regions, entries, entry) + slot]
        start, size = key >> 32, 0 if bits else key & LOW_HALF
        code = key & bits if bits else digest(data, start, start + size, signed(VALUE))
        place = mix(mix(code) + owner) & mask
        while seen[place]:
            other = seen[place]
            old = arena[wire.row_at(regions, entries, arena[other + ITEM_SLOT]) + slot]
            is_same = not (old ^ key) & (bits or LOW_HALF)
            for i in range(size if is_same else 0):
                is_same &= data[start + i] == data[(old >> 32) + i]
            if is_same and arena[other + OWNER_SLOT] == owner:
                arena[other + ITEM_SLOT] = -1
                break
            place = (place + 1) & mask
        seen[place] = row


@kernel
def measure(rows: Arrays, plan: Array, room: Array, lengths: Array) -> int:
    """Fill `lengths`, put the lists in order, and return the number of links."""
    (arena, regions, counts), links = rows, 0
    for array in range(len(plan)):
        kind, table, slot, case_slot, case, other = step_of(plan, array)
        first, width, count = place = rows_of(regions, counts, table)
        length = 2 * count if kind == PAIRS else 0 if kind == STRING_BYTES else count
        if kind == STRING_BYTES:
            for i in range(count):
                value = value_at(arena, first + i * width, slot, case_slot, case)
                length += value & LOW_HALF
        elif kind == LINKS:
            for i in range(count if case_slot else 0):
                length -= arena[at(first + i * width + case_slot)] != case
            links += length
        elif kind >= LIST_OFFSETS:
            length, is_map = counts[at(other)], kind == MAP_OFFSETS
            # Negative once an owner is out of order, or an entry was dropped.
            signs = previous = 0
            for i in range(count):
                owner = arena[at(first + i * width + OWNER_SLOT)]
                signs, previous = signs | owner - previous, owner
                signs |= arena[at(first + i * width + ITEM_SLOT)] if is_map else 0
            if signs < 0:
                counts[at(table)] = sort_items(arena, place, length, is_map, room)
        lengths[at(array)] = length
    return links


@kernel
def allot(plan: Array, lengths: Array, chunks: float, bounds: Array) -> int:
    """Make room for so many chunks like the one measured. Returns the size in words."""
    words = 0
    for array in range(len(plan)):
        shift, is_offsets = plan[array, SHIFT], plan[array, KIND] >= STRING_OFFSETS
        size = lengths[array] << shift
        if chunks > 1:
            # Chunks differ by chance, and more so in their short arrays.
            size = signed(chunks * (1.0625 * size + 8 * size**0.5 + 16))
        size += 8 * is_offsets
        bounds[START, array] = start = 8 * words >> shift
        bounds[END, array] = start + is_offsets
        bounds[LIMIT, array] = start + (size >> shift)
        words += (size + STRIDE + 7) >> 3
    return words


@kernel
def append(data: Array, rows: Arrays, plan: Array, lengths: Array, out: Arrays) -> bool:
    """Add measured rows to the arrays, unless one of them lacks the room.

    `sizes` counts each table's rows so far. The three outputs view one buffer.
    """
    (arena, regions, counts), (bounds, sizes, out8, out32, out64) = rows, out
    for array in range(len(plan)):
        if bounds[END, at(array)] + lengths[at(array)] > bounds[LIMIT, at(array)]:
            return False

    for array in range(len(plan)):
        kind, table, slot, case_slot, case, other = step_of(plan, array)
        first, width, count = rows_of(regions, counts, table)
        origin, start = bounds[START, at(array)], bounds[END, at(array)]
        end = bounds[END, at(array)] = start + lengths[at(array)]
        shift, total = plan[at(array), SHIFT], 0
        if kind >= STRING_OFFSETS:
            out64[at(origin)] = 0
            total = out64[at(start - 1)]

        if kind == PRESENCE:
            for i in range(count):
                out8[at(start + i)] = arena[at(first + i * width + case_slot)] == case
        elif kind == VALUES:
            for i in range(count):
                value = value_at(arena, first + i * width, slot, case_slot, case)
                if shift == 3:
                    out64[at(start + i)] = value
                elif shift == 2:
                    out32[at(start + i)] = value
                else:
                    out8[at(start + i)] = value
        elif kind == PAIRS:
            for i in range(count):
                row = first + i * width
                nanos = value_at(arena, row, slot + 1, case_slot, case)
                out64[at(start + 2 * i)] = value_at(arena, row, slot, case_slot, case)
                out64[at(start + 2 * i + 1)] = nanos << 32 >> 32
        elif kind == LINKS:
            base = sizes[at(other)]
            for i in range(count):
                out64[at(start)] = base + arena[at(first + i * width + slot)]
                start += is_set(arena, first + i * width, case_slot, case)
        elif kind == LINK_OFFSETS:
            for i in range(count):
                total += is_set(arena, first + i * width, case_slot, case)
                out64[at(start + i)] = total
        elif kind == STRING_BYTES:
            # The offsets are the array before, and are filled in the same pass.
            offset = bounds[END, at(array - 1)] - count
            for i in range(count):
                value = value_at(arena, first + i * width, slot, case_slot, case)
                end = start + (value & LOW_HALF)
                copy(data, value >> 32, out8, start, end)
                out64[at(offset + i)], start = end - origin, end
        elif kind != STRING_OFFSETS:
            out64[start:end] = 0
            for i in range(count):
                owner = start + arena[at(first + i * width + OWNER_SLOT)]
                out64[at(owner)] = total + i + 1
            for owner in range(start, end):
                total = out64[at(owner)] = max(total, out64[at(owner)])

    for table in range(len(counts)):
        sizes[at(table)] += counts[at(table)]
    return True
