import re

from ...schema.errors import UsageError
from ...schema.scalars import Scalar
from ..kind import Argument, LeafKind


class Kind(LeafKind):
    name, layer, keyword = "vector", "Vector", "length"
    reads_list = True

    def parse(self, argument: str | None) -> Argument:
        if not (argument and re.fullmatch(r"[0-9]{1,6}", argument)):
            raise UsageError("a vector needs its length, as in vector:128")
        if not int(argument):
            raise UsageError("a vector needs a length of at least 1")
        return int(argument)

    def objection(
        self, scalar: Scalar, is_list: bool, argument: Argument
    ) -> str | None:
        is_numbers = is_list and scalar.meaning in ("number", "flag")
        return None if is_numbers else "it is not a list of numbers"
