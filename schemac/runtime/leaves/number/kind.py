from ...schema.scalars import Scalar
from ..kind import Argument, LeafKind


class Kind(LeafKind):
    name, layer = "number", "Number"
    default_for = ("number",)
    infers = True

    def objection(
        self, scalar: Scalar, is_list: bool, argument: Argument
    ) -> str | None:
        return "it is bytes" if scalar.meaning == "bytes" else None
