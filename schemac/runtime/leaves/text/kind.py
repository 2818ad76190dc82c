from ...schema.scalars import Scalar
from ..kind import Argument, LeafKind


class Kind(LeafKind):
    name, layer = "text", "Text"
    default_for = "text", "bytes"
    infers = True

    def objection(
        self, scalar: Scalar, is_list: bool, argument: Argument
    ) -> str | None:
        is_string = scalar.meaning in self.default_for
        return None if is_string else "it is not a string; try 'category'"
