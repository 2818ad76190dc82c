"""Random records in which the targets can be learned.

Each example draws a hidden number for each target. It decides the target, up to some
noise, and shifts the other fields, in a way that depends on the schema alone.
"""

import math
import random
import struct
import uuid
import zlib
from collections.abc import Iterator
from statistics import NormalDist
from typing import Any

from ...model import BaseModel
from ...sampling import Sampler, Way, key_value, stored_value
from ...schema.avro_scalars import CALENDAR_DURATION
from ...schema.literals import parse_value
from ...schema.paths import Route
from ...schema.scalars import NANOSECONDS, Scalar
from ...schema.tables import Field
from ...schema.tests import Test
from ...testing import START, YEAR
from .constraints import from_text, value_for_test

_EVENTS_PER_KEY = 6


def sample_records(
    model: BaseModel, count: int, seed: int = 0, table: str = ""
) -> Iterator[Any]:
    """Records as `to_records` gives them; or the rows of a joined `table`."""
    sampler = _Learnable(model, seed, groups=count // _EVENTS_PER_KEY + 2)
    return (sampler.record(table=table) for _ in range(count))


class _Learnable(Sampler):
    def __init__(self, model: BaseModel, seed: int, groups: int) -> None:
        super().__init__(model, seed)
        schema, self.seed = model.schema, seed
        # For the steps to each target: its hidden number, and its test.
        self.targets: dict[Way, tuple[int, Test | None]] = {}
        for index, head in enumerate(model.heads):
            if path := head.path(schema):
                routes = [each for each in path.scalars if _suits(each, head.test)]
                # Of a key's possible types, a float says the most.
                routes.sort(key=lambda each: "float" not in str(each.scalar.dtype))
                self.targets[(routes or path.named)[0].steps] = index, head.test
        self.goals[: len(self.targets)] = self.targets
        self.hidden = [0.0] * max(len(model.heads), 1)
        # Of how many groups, which the current event belongs to.
        self.groups, self.group = groups if schema.grouping or schema.joins else 0, 0

    def record(self, is_blank: bool = False, table: str = "") -> Any:
        self._next_example()
        return super().record(is_blank, table)

    def _next_example(self) -> None:
        rng = self.rng
        if self.groups:
            self.group = rng.randrange(self.groups)
            rng = random.Random(f"{self.seed}/{self.group}")
        self.hidden = [rng.gauss(0, 1) for _ in self.hidden]

    def _is_unwanted(self, goal: Way, way: Way) -> bool:
        """Whether the step after `way` is tested for presence, and this is to fail."""
        index, test = self.targets.get(goal, (0, None))
        is_last = len(goal) == len(way) + 1 or goal[len(way)].key is not None
        return bool(is_last and test and not test.operator and self.hidden[index] < 0)

    def choose(self, options: list[Field], way: Way) -> Field | None:
        goals = self.goals_through(options, way) if options[0].optional else []
        if goals and all(self._is_unwanted(each, way) for each in goals):
            return None
        return super().choose(options, way)

    def wanted(self, field: Field, way: Way) -> list[Way]:
        goals = super().wanted(field, way)
        return [each for each in goals if not self._is_unwanted(each, way)]

    def count(self, field: Field, way: Way) -> int:
        steps = [each[len(way)] for each in self.goals_through([field], way)]
        if any(each.key is None for each in steps) and not self.wanted(field, way):
            return 0
        return super().count(field, way)

    def label_count(self, goal: Way) -> int:
        """A list of labels has two, unless it is tested or only wraps one value."""
        is_plain = goal in self.targets and not self.targets[goal][1]
        return 2 if is_plain and all(each.key is None for each in goal) else 1

    def item(self, field: Field, way: Way) -> Any:
        if self.schema.item and field is self.schema.item.field:
            self._next_example()
        return super().item(field, way)

    def stored(self, field: Field, way: Way) -> Any:
        scalar, noise = field.scalar, self.rng.gauss(0, 1)
        assert scalar is not None
        target = self.targets.get(way)
        if way in self.keys:
            return key_value(scalar, self.group)
        if way in self.clocks:
            return self._time(scalar, self.clocks[way])
        if way in self.goals and not target:
            grouping = self.schema.grouping
            is_key = field is self.schema.find(grouping.key).scalars[0].field
            return self._key(scalar) if is_key else self._time(scalar, grouping.unit)
        if target is None:
            trait = zlib.crc32(f"{field.owner}.{field.label}".encode())
            hidden = self.hidden[trait % len(self.hidden)]
            score = (0.7 if trait & 256 else -0.7) * hidden + 0.7 * noise
            return self._scalar(scalar, score, few=False)
        index, test = target
        score = 0.98 * self.hidden[index] + 0.2 * noise
        value = self._scalar(scalar, score, few=test is None)
        if test and test.operator:
            return value_for_test(test, scalar, score > 0, value, self.rng)
        if test and score < 0 and not scalar.paired and scalar.size is None:
            return type(value)()
        return value

    def _key(self, scalar: Scalar) -> Any:
        is_integer = scalar.name.endswith(("32", "64", "int", "long"))
        if is_integer or scalar.meaning in ("text", "bytes"):
            return key_value(scalar, self.group)
        return self._scalar(scalar, self.hidden[0], few=False)

    def _time(self, scalar: Scalar, unit: str | None) -> Any:
        if scalar.meaning == "time":
            return self._scalar(scalar, self.rng.gauss(0, 1), few=False)
        count = (START + self.rng.randrange(YEAR)) * 10**9 // NANOSECONDS[unit or "s"]
        is_narrow = str(scalar.dtype).endswith("32") and count >= 2**31
        return from_text(str(count % 2**31 if is_narrow else count), scalar)

    def _scalar(self, scalar: Scalar, score: float, few: bool) -> Any:
        """A stored value that grows with `score`, and looks like what it stands for."""
        share = min(NormalDist().cdf(score), 0.999999)
        if scalar.dtype in ("float32", "float64"):
            return round(80 * math.exp(0.5 * score)) / 4
        if scalar == CALENDAR_DURATION:
            return struct.pack("<3I", 0, 0, 1000 * int(100 * share))
        if scalar.name == "uuid":
            return str(uuid.UUID(int=self.rng.getrandbits(128), version=4)).encode()
        value = stored_value(scalar, share, few)
        return 1000 * value if scalar.name.startswith("time-") else value


def _suits(route: Route[Field], test: Test | None) -> bool:
    """Whether the route's scalar can be compared with the test's value."""
    if test is None or test.operator is None:
        return True
    try:
        parse_value(test.value, route.scalar)
    except ValueError:
        return False
    return True
