"""A time is predicted by its gaps and cycles. New data has new dates, so not those."""

from typing import Any

import numpy as np

from ...data.conversions import NO_TIME
from ...kernels.numbers import DAY
from ..base import Scope
from ..decoder import Aspect, LeafDecoder
from . import Clock


class Decoder(LeafDecoder):
    def aspects(self, column: Any, scope: Scope) -> list[str]:
        # Unless training has been round a cycle twice, most of it would look new.
        days = np.unique(scope.times[scope.times != NO_TIME] // DAY)
        cycles = {"hour": 3, "weekday": 14}
        seen = [name for name, fewest in cycles.items() if len(days) >= fewest]
        # Where an example's latest time is beside this one, the gaps tell its age.
        latest = np.maximum.reduce([scope.times, *scope.siblings])
        has_age = (latest != scope.latest[scope.record]).mean() > 0.1
        return ["present", "gap", *["age"] * bool(has_age), *seen]

    def present(self, column: Any, scope: Scope) -> Aspect:
        return Aspect((scope.times != NO_TIME) * 1.0, np.arange(len(column)))

    def age(self, column: Any, scope: Scope) -> Aspect:
        return Aspect.where_known(Clock().measures(scope)["age"])

    def gap(self, column: Any, scope: Scope) -> Aspect:
        return Aspect.where_known(Clock().measures(scope)["gap"])

    def hour(self, column: Any, scope: Scope) -> Aspect:
        return Aspect.where_known(Clock().measures(scope)["hour"] * 24 // 2 * 2)

    def weekday(self, column: Any, scope: Scope) -> Aspect:
        # 1970 began on a Thursday, and Monday is 1.
        return Aspect.where_known((Clock().measures(scope)["weekday"] + 3) % 7 + 1)
