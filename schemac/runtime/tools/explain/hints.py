"""Other ways to read a field, which calibration points out but does not take."""

from typing import Any

from ...data.columns import Array
from ...leaves.base import FieldEncoder, Remark
from ...leaves.text import DATE, Text, mostly, sample_of
from ...nn.bags import Bag
from ...nn.keyed import Keyed


def hint(module: FieldEncoder, column: Any) -> Remark | None:
    if isinstance(module, Keyed):
        return hint(module.encoder, column)
    if isinstance(module, Bag) and module.item:
        is_of_numbers = type(module) is Bag and module.item.reads == "floats"
        if is_of_numbers and (length := constant_length(column.lengths)):
            finding = f"always has {length} numbers, whose order is ignored"
            advice = "if their positions mean something, compile with"
            return f"{finding}; {advice}", f"vector:{length}"
        return hint(module.item, column.items)
    is_text = isinstance(module, Text) and module.scalar.meaning == "text"
    if is_text and module.infer and mostly(sample_of(column), DATE):
        return "holds times as text; to read them as such, compile with", "timestamp"
    return None


def constant_length(lengths: Array) -> int:
    """That of enough lists that all have one above 1, apart from empty ones; or 0."""
    lengths = lengths[lengths > 0]
    is_constant = len(lengths) >= 10 and 1 < lengths.min() == lengths.max()
    return int(lengths[0]) if is_constant else 0
