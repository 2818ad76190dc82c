from ...schema.errors import UsageError
from ...schema.scalars import NANOSECONDS, Scalar
from ..kind import Argument, LeafKind

_SPELLINGS = {
    "s": ("sec", "seconds"),
    "ms": ("millis", "milliseconds"),
    "us": ("micros", "microseconds"),
    "ns": ("nanos", "nanoseconds"),
    "days": ("d", "day"),
}
_UNITS = {each: unit for unit, more in _SPELLINGS.items() for each in (unit, *more)}


class Kind(LeafKind):
    name, layer, keyword = "timestamp", "Time", "unit"
    default_for = ("time",)

    def parse(self, argument: str | None) -> Argument:
        if argument is not None and argument not in _UNITS:
            units = ", ".join(NANOSECONDS)
            raise UsageError(f"unknown unit '{argument}'; the units are {units}")
        return argument and _UNITS[argument]

    def objection(
        self, scalar: Scalar, is_list: bool, argument: Argument
    ) -> str | None:
        if scalar.meaning == "number" and scalar.dtype and not scalar.paired:
            return None if argument else "a number needs its unit, as in timestamp:ms"
        if scalar.paired and argument:
            return "it has a unit of its own"
        is_time = scalar.meaning in ("text", "time")
        return None if is_time else "it is neither a plain number nor a string"
