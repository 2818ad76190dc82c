"""The table of steps that directs the Protobuf kernel, made from a loader's fields."""

import numpy as np

from ...arrays import Array, offsets_of
from ...jit import compiled
from ...kernels import protobuf as kernel
from ...scalars import Enumeration, Scalar
from ...schema import Field, Schema
from ..decoder import Chunk, Decoder, Run
from ..options import Limits
from ..tape import Layout, Memory

# By scalar name; any other is a plain varint.
_ENCODINGS = {
    "bool": (kernel.BOOLEAN, kernel.VARINT),
    "sint32": (kernel.ZIGZAG32, kernel.VARINT),
    "sint64": (kernel.ZIGZAG64, kernel.VARINT),
    "float": (kernel.BITS32, kernel.I32),
    "fixed32": (kernel.BITS32, kernel.I32),
    "sfixed32": (kernel.BITS32, kernel.I32),
    "double": (kernel.BITS64, kernel.I64),
    "fixed64": (kernel.BITS64, kernel.I64),
    "sfixed64": (kernel.BITS64, kernel.I64),
    "string": (kernel.STRING, kernel.LEN),
    "unchecked-string": (kernel.BYTES, kernel.LEN),
    "bytes": (kernel.BYTES, kernel.LEN),
}
_INTEGER = (kernel.INTEGER, kernel.VARINT)


class ProtobufDecoder(Decoder):
    def __init__(self, schema: Schema) -> None:
        self.layout = Layout(schema)
        self._members: list[int] = []
        self._messages = len(schema.types)
        # A field has at most four keys, and a sparse table needs few probes.
        size = 32 << len(schema.fields).bit_length()
        self._steps = np.zeros((size, kernel.STEP_SIZE), np.int64)
        self.labels: list[str] = [""] * size

        steps = {field: self._add_field(field) for field in schema.fields}
        for field, step in steps.items():
            if field.child and field.child.is_entry:
                value = field.child.fields[1]
                self._steps[step, kernel.FIRST] = steps[value] if value.child else -1
        self._shortcuts = self._find_shortcuts()
        self._member_array = np.array(self._members, np.int64)

    def resume(self, chunk: Chunk, run: Run, memory: Memory, limits: Limits) -> int:
        status: int = compiled(kernel.decode)(
            run.data,
            chunk.starts,
            chunk.ends,
            self._steps,
            self._shortcuts,
            self._member_array,
            self.layout.schema.root.index,
            limits.items,
            memory.tape,
            memory.regions,
            memory.counts,
            memory.saved,
            run.roots,
            memory.stack,
            run.state,
        )
        return status

    def _find_shortcuts(self) -> Array:
        found: list[dict[int, int]] = [{} for _ in range(self._messages)]
        for index in np.flatnonzero(self._steps[:, kernel.KEY]).tolist():
            step = self._steps[index].tolist()
            message, tag = divmod(step[kernel.KEY], 1 << 32)
            kind, is_list = step[kernel.KIND], step[kernel.ITEMS] >= 0
            is_short = tag < 1 << 14
            if tag & 7 in (kernel.START_GROUP, kernel.ANY_WIRE_TYPE) or not is_short:
                continue
            if kind == kernel.MESSAGE and is_list:
                parts = step[kernel.ITEMS], step[kernel.CHILD], index
            elif kind in kernel.PLAIN_KINDS and not is_list:
                case = step[kernel.CASE] if step[kernel.CASE_SLOT] else 0
                parts = step[kernel.SLOT], step[kernel.CASE_SLOT], case
            else:
                continue
            if max(parts) < 1 << (kernel.SLOT_BITS - 1):
                packed = sum(p << i * kernel.SLOT_BITS for i, p in enumerate(parts))
                found[message][tag] = packed << kernel.KIND_BITS | kind
        sizes = [max(each, default=0) + 1 for each in found]
        firsts = offsets_of(np.array(sizes)) + len(sizes) + 1
        shortcuts = np.zeros(firsts[-1], np.int64)
        shortcuts[: len(firsts)] = firsts
        for first, by_tag in zip(firsts.tolist(), found, strict=False):
            shortcuts[[first + tag for tag in by_tag]] = list(by_tag.values())
        return shortcuts

    def _add_field(self, field: Field) -> int:
        """Add a step for each tag that a field accepts, and return the usual one."""
        place, scalar = self.layout.places[field], field.scalar
        child, first, last = 0, 0, 0
        wire_type = kernel.START_GROUP if field.group else kernel.LEN
        if field.child:
            kind = kernel.ENTRY if field.child.is_entry else kernel.MESSAGE
            child = field.child.index
        elif scalar and (scalar.paired or scalar.wrapped):
            kind, first = kernel.INLINE, 2 if scalar.paired else 1
            child = self._add_well_known(scalar)
        elif isinstance(scalar, Enumeration):
            kind, wire_type = _INTEGER
            if scalar.closed:
                kind, first = kernel.CLOSED_ENUM, len(self._members)
                self._members += sorted(scalar.names())
                last = len(self._members)
        else:
            assert scalar is not None
            kind, wire_type = _ENCODINGS.get(scalar.name, _INTEGER)

        step = [kind, place.slot, place.case_slot, place.case, place.items]
        step += [child, first, last]
        wire_types = [wire_type, kernel.ANY_WIRE_TYPE]
        if field.repeated and kind < kernel.BYTES:
            wire_types.append(kernel.LEN)
        tags = [field.number << 3 | each for each in wire_types]
        indexes = [self._insert(place.table, tag, step) for tag in tags]
        for index in indexes:
            self.labels[index] = field.name
        return indexes[0]

    def _add_well_known(self, scalar: Scalar) -> int:
        """Add a message whose fields fill its owner's slots, and return its index."""
        message, self._messages = self._messages, self._messages + 1
        encoding = _ENCODINGS.get(scalar.name, _INTEGER)
        for slot in range(2 if scalar.paired else 1):
            step = [encoding[0], slot, 0, 0, -1, 0, 0, 0]
            self._insert(message, (slot + 1) << 3 | encoding[1], step)
        return message

    def _insert(self, message: int, tag: int, step: list[int]) -> int:
        key, mask = message << 32 | tag, len(self._steps) - 1
        # The interpreted function: compiling it for this would take longer.
        index: int = getattr(kernel.home, "py_func", kernel.home)(key, mask)
        while self._steps[index, kernel.KEY]:
            index = (index + 1) & mask
        self._steps[index] = [key, *step]
        return index
