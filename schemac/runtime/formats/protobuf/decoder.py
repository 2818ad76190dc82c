"""The table of steps that directs the Protobuf kernel, made from a loader's fields."""

from collections.abc import Container
from typing import Any

import numpy as np

from ...data.batch import Skipped
from ...data.columns import Array, offsets_of
from ...jit import compiled
from ...kernels import protobuf as kernel
from ...kernels import wire
from ...schema.tables import Field, Schema
from ..arena import Layout, Workspace
from ..decoder import Chunk, Decoder
from ..options import Limits

# The kind and wire type of each scalar that is no plain varint.
_ENCODINGS = {
    "bool": (kernel.BOOLEAN, kernel.VARINT),
    "sint32": (kernel.ZIGZAG32, kernel.VARINT),
    "sint64": (kernel.ZIGZAG64, kernel.VARINT),
    "string": (kernel.STRING, kernel.LEN),
    **dict.fromkeys(["float", "fixed32", "sfixed32"], (kernel.BITS32, kernel.I32)),
    **dict.fromkeys(["double", "fixed64", "sfixed64"], (kernel.BITS64, kernel.I64)),
    **dict.fromkeys(["bytes", "unchecked-string"], (kernel.BYTES, kernel.LEN)),
}
_INTEGER = kernel.INTEGER, kernel.VARINT


class ProtobufDecoder(Decoder):
    # Whether a known field with another wire type is a fault, and no unknown field.
    strict = True

    def __init__(self, schema: Schema, lacking: Container[Field] = ()) -> None:
        # A field has at most four keys, and a sparse table needs few probes.
        size = 32 << len(schema.fields).bit_length()
        self._steps = np.zeros((size, kernel.STEP_SIZE), np.int64)
        super().__init__(Layout(schema, lacking), [""] * size)
        # The values of closed enums, each after its step; and each message's shortcuts.
        self._members: list[int] = []
        self._shortcuts: list[dict[int, int]] = [{} for _ in schema.types]
        steps = {field: self._add_field(field) for field in schema.fields}
        for field, step in steps.items():
            if field.child and field.child.is_entry:
                value = field.child.fields[1]
                self._steps[step, kernel.EXTRA] = steps[value] if value.child else -1

        sizes = [max(each, default=0) + 1 for each in self._shortcuts]
        shortcuts = (offsets_of(np.array(sizes)) + len(sizes) + 1).tolist()
        for by_tag, size in zip(self._shortcuts, sizes, strict=True):
            shortcuts += [by_tag.get(tag, 0) for tag in range(size)]
        members = np.array(sorted(self._members), int)
        self._tables = self._steps, np.array(shortcuts), members

    def scan(
        self, chunk: Chunk, data: Array, work: Workspace, limits: Limits, skip: bool
    ) -> list[Skipped]:
        root = self.layout.schema.root.index
        arguments = (data, chunk.starts, chunk.ends), self._tables, work.arrays, root
        faults = []
        while status := compiled(kernel.decode)(*arguments, limits.items, self.strict):
            frames = work.stack[: work.state[wire.DEPTH], 0]
            faults.append(fault := self.fault(status, chunk, work, frames, limits))
            work.rewind()
            if not skip:
                break
            work.roots[fault.index], work.state[wire.SEGMENT] = -1, fault.index + 1
        return faults

    def _add_field(self, field: Field) -> int:
        """Add a step for each tag that a field accepts, and return the usual one."""
        scalar: Any = field.scalar
        wire_type = kernel.START_GROUP if field.group else kernel.LEN
        child = extra = 0
        if field.child:
            kind = kernel.ENTRY if field.child.is_entry else kernel.MESSAGE
            child = field.child.index
        elif scalar.paired or scalar.wrapped:
            # A well-known message, whose fields fill its owner's slots.
            kind, child, extra = kernel.INLINE, len(self._shortcuts), 1 + scalar.paired
            self._shortcuts.append({})
            inner, inner_type = _ENCODINGS.get(scalar.name, _INTEGER)
            for slot in range(extra):
                self._insert(child, slot + 1, inner_type, [inner, slot, 0, 0, -1, 0, 0])
        elif scalar.meaning == "enum":
            kind = kernel.CLOSED_ENUM if scalar.closed else kernel.INTEGER
            wire_type = kernel.VARINT
        else:
            kind, wire_type = _ENCODINGS.get(scalar.name, _INTEGER)

        table, *place = self.layout.places[field]
        packed = [kernel.LEN] if field.repeated and kind < kernel.BYTES else []
        for each in (*packed, kernel.ANY_WIRE_TYPE, wire_type):
            step = self._insert(table, field.number, each, [kind, *place, child, extra])
            self.labels[step] = field.name
            if kind == kernel.CLOSED_ENUM:
                self._members += [step << 32 | n & 0xFFFFFFFF for n in scalar.names()]
        return step

    def _insert(self, table: int, number: int, wire_type: int, step: list[int]) -> int:
        tag, mask = number << 3 | wire_type, len(self._steps) - 1
        # The interpreted function: compiling it for this would take longer.
        home = getattr(kernel.home, "py_func", kernel.home)
        index: int = home(table << 32 | tag, mask)
        while self._steps[index, kernel.KEY]:
            index = (index + 1) & mask
        self._steps[index] = [table << 32 | tag, *step]

        kind, slot, case_slot, case, items, child, _ = step
        parts = slot, case_slot, case if case_slot else 0
        is_common = kind in kernel.PLAIN_KINDS
        if items >= 0:
            parts, is_common = (items, child, index), kind == kernel.MESSAGE
        is_usual = wire_type not in (kernel.START_GROUP, kernel.ANY_WIRE_TYPE)
        fits = tag < 1 << 14 and max(parts) < 1 << (kernel.SLOT_BITS - 1)
        if is_common and is_usual and fits:
            packed = sum(part << i * kernel.SLOT_BITS for i, part in enumerate(parts))
            self._shortcuts[table][tag] = packed << kernel.KIND_BITS | kind
        return index
