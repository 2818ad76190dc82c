"""Holding Arrow data to the limits. Its encodings let a few bytes stand for many."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ....data.columns import Array
from ....formats.decoder import failed
from ....formats.files import MOST_EXPANSION
from ....formats.options import Limits
from .cells import family_of, pa, spans_of

# Large enough to hide the Python that each column costs.
BATCH_BYTES = 8 << 20
# What one value takes once it is loaded, besides a string's bytes.
VALUE_BYTES = 8


class Budget:
    """What one source may expand to."""

    def __init__(self, limits: Limits, source: str, stored: int | None = None) -> None:
        """`stored` is the size of its file. In memory, each batch pays for itself."""
        self._limits, self._source = limits, source
        self._is_file, self._stored, self._total = stored is not None, stored or 0, 0.0

    def check(self, size: float) -> None:
        if size > max(self._limits.decompressed_bytes, MOST_EXPANSION * self._stored):
            error = self._limits.exceeded("decompressed_bytes", "the decoded size")
            error.source = self._source
            raise error

    def within(self, batch: Any) -> Iterator[Any]:
        """A batch in parts that decode to a modest size, and faults for huge rows."""
        limits = self._limits
        if _depth(batch.type) > limits.depth:
            yield failed(limits.exceeded("depth", "the depth of nesting"), len(batch))
            return
        self._stored += 0 if self._is_file else batch.get_total_buffer_size()
        sizes, items = _weights(batch, self)
        is_large = sizes - VALUE_BYTES * items > limits.record_bytes
        is_bad = is_large | (items > limits.items)
        ends = np.cumsum(np.where(is_bad, 0, sizes))
        self._total += ends[-1] if len(ends) else 0
        self.check(self._total)
        is_cut = is_bad[1:] | is_bad[:-1] | (np.diff(ends // (4 * BATCH_BYTES)) > 0)
        starts = [0, *(np.flatnonzero(is_cut) + 1).tolist()] if len(batch) else []
        for start, end in zip(starts, [*starts[1:], len(batch)], strict=False):
            if is_large[start]:
                yield failed(limits.exceeded("record_bytes", "the record's size"))
            elif is_bad[start]:
                yield failed(limits.exceeded("items", "the number of items"))
            else:
                yield batch[start:end]


def _depth(type_: Any) -> int:
    """As in Protobuf, a record within another is a level."""
    depth, level = -1, [type_]
    while level:
        depth += any(map(pa.types.is_struct, level))
        level = [e.field(i).type for e in level for i in range(e.num_fields)]
    return depth


def _weights(array: Any, budget: Budget) -> Array:
    """Each value's decoded bytes and items, in two rows. Nothing is decoded for it."""
    family = family_of(array.type)
    # Nulls and runs take no room, however many they are.
    budget.check(VALUE_BYTES * len(array))
    own = np.zeros((2, len(array)))
    if not len(array) or family == "extension":
        return _weights(array.storage, budget) if len(array) else own
    if family == "struct":
        for index in range(array.type.num_fields):
            child = array.field(index)
            if pa.types.is_primitive(child.type):
                own[0] += VALUE_BYTES
            else:
                own += _weights(child, budget)
    elif family == "dictionary" and len(array.dictionary):
        codes = array.indices.fill_null(0).to_numpy()
        first, last = int(codes.min()), int(codes.max())
        own = _weights(array.dictionary[first : last + 1], budget)[:, codes - first]
    elif family == "run_end_encoded":
        positions = np.arange(len(array)) + array.offset
        runs = np.searchsorted(array.run_ends.to_numpy(), positions, "right")
        own = _weights(array.values[runs[0] : runs[-1] + 1], budget)[:, runs - runs[0]]
    elif family in ("list", "map"):
        starts, lengths = (each.astype(np.int64) for each in spans_of(array))
        first, last = int(starts.min()), int((starts + lengths).max())
        if pa.types.is_primitive(array.values.type):
            own[0] = VALUE_BYTES * lengths
        else:
            inner = _weights(array.values[first:last], budget)
            sums = np.pad(inner.cumsum(1), [(0, 0), (1, 0)])
            own = sums[:, starts - first + lengths] - sums[:, starts - first]
        own[1] += lengths
    elif family == "union":
        codes = np.frombuffer(array.buffers()[1], np.int8, len(array), array.offset)
        rows = np.arange(len(array))
        if array.type.mode == "dense":
            rows = np.frombuffer(
                array.buffers()[2], np.int32, len(array), 4 * array.offset
            )
        for index, code in enumerate(array.type.type_codes):
            own[:, codes == code] = _weights(array.field(index), budget)[
                :, rows[codes == code]
            ]
    elif family in ("string", "binary"):
        own[0] = VALUE_BYTES + _lengths(array)
    else:
        own[0] = VALUE_BYTES
    if array.null_count and family != "union":
        own *= array.is_valid().to_numpy(zero_copy_only=False)
    return own


def _lengths(strings: Any) -> Any:
    if pa.types.is_fixed_size_binary(strings.type):
        return strings.type.byte_width
    if not str(strings.type).endswith("_view"):
        return spans_of(strings)[1]
    # A view is four words, of which the first is its length.
    words = np.frombuffer(strings.buffers()[1], np.int32)
    return words[4 * strings.offset :: 4][: len(strings)]
