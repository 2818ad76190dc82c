"""Running the Avro kernel, on records of one writer's schema."""

from collections.abc import Iterable

import numpy as np

from ...data.batch import Skipped
from ...data.columns import Array
from ...jit import compiled
from ...kernels import avro as kernel
from ...kernels import wire
from ...schema.avro import AvroField, AvroType
from ...schema.errors import DataError
from ...schema.tables import Schema
from ..arena import Layout, Workspace
from ..decoder import Chunk, Decoded, Decoder, Segment, Tombstone
from ..options import Limits
from .program import Program
from .resolution import is_weightless

_REASONS = {
    kernel.BAD_LENGTH: "negative length",
    kernel.BAD_INDEX: "no such enum symbol or union branch",
    kernel.BAD_VALUE: "the value is out of range for its type",
    kernel.LEFTOVER: "bytes are left over after the record",
}


class Unpacked(Segment):
    """A block that was decompressed, so that only its start is in the file."""


class AvroDecoder(Decoder):
    def __init__(
        self,
        schema: Schema,
        writer: AvroType,
        reader: AvroType,
        flagged: bool = False,
        in_path: Iterable[tuple[AvroField, bytes]] = (),
    ) -> None:
        """With `flagged`, a 0 or 1 before each field says whether it was given."""
        program = Program(Layout(schema), writer, reader, flagged, dict(in_path))
        if program.lacking:
            layout = Layout(schema, program.lacking)
            program = Program(layout, writer, reader, flagged, dict(in_path))
        super().__init__(program.layout, program.labels)
        self._defaults = program.defaults
        self.has_null_roots = program.has_null_roots
        self.absent = ", ".join(dict.fromkeys(program.absent))
        self.weightless = is_weightless(writer, {})
        self._reasons = program.reasons
        self._steps = np.array(program.steps, np.int64)
        lookup = np.array(program.lookup, np.int64)
        self._program = self._steps, kernel.shortcuts_of(self._steps), lookup

    def run(self, chunk: Chunk, limits: Limits, skip: bool, keep: bool) -> Decoded:
        # The kernel expects the fields' defaults after the input.
        if self._defaults:
            chunk = chunk._replace(data=b"".join([chunk.data, self._defaults]))
        return super().run(chunk, limits, skip, keep)

    def scan(
        self, chunk: Chunk, data: Array, work: Workspace, limits: Limits, skip: bool
    ) -> list[Skipped]:
        firsts, state, roots = chunk.firsts, work.state, work.roots
        arguments = (data, chunk.starts, chunk.ends, firsts), self._program, work.arrays
        bounds, roots[:] = (limits.items, limits.empty_items), -1
        # The first fault of each segment. In the last, bad values spoil only a record.
        found: dict[int, Skipped] = {}
        lenient = -1
        while status := compiled(kernel.decode)(*arguments, *bounds, lenient):
            work.rewind()
            if (segment := int(state[wire.SEGMENT])) in found:
                roots[firsts[segment] : firsts[segment + 1]] = -1
                state[wire.SEGMENT] = segment = segment + 1
            else:
                frames = work.stack[: state[wire.DEPTH], 0]
                calls = frames[self._steps[frames, 0] == kernel.CALL]
                found[segment] = self.fault(status, chunk, work, calls, limits)
                if chunk.segments and isinstance(chunk.segments[segment], Unpacked):
                    _point_at_block(found[segment].error, chunk.segments[segment])
                # A block is read again, to save the records around a bad value.
                lenient = segment
            if not skip:
                break
            state[wire.RECORD] = firsts[segment]

        faults = [] if skip else [*found.values()]
        for segment, fault in found.items() if skip else ():
            first, last = firsts[segment : segment + 2].tolist()
            for start, end in stretches(roots[first:last] == -1):
                faults.append(Skipped(first + start, end - start, fault.error))
        if self.has_null_roots:
            read = roots[: faults[0].index] if faults and not skip else roots
            for start, end in stretches(read == kernel.NULL_ROOT):
                faults.append(Skipped(start, end - start, Tombstone("tombstone")))
        return sorted(faults, key=lambda each: each.index)

    def error(self, status: int, step: int, limits: Limits) -> DataError:
        if status == kernel.TOO_MANY_EMPTY:
            return too_many_empty(limits)
        reason = (
            self._reasons[step] if status == kernel.UNRESOLVED else _REASONS.get(status)
        )
        return DataError(reason) if reason else super().error(status, step, limits)


def _point_at_block(error: DataError, block: Segment) -> None:
    within = (error.offset or 0) - (block.offset or 0)
    error.reason += f" (at byte {within} of the block, decompressed)"
    error.offset = block.offset


def too_many_empty(limits: Limits) -> DataError:
    return limits.exceeded("empty_items", "the number of items that take no bytes")


def stretches(mask: Array) -> list[list[int]]:
    """The start and end of each run of true values."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    found: list[list[int]] = edges.reshape(-1, 2).tolist()
    return found
