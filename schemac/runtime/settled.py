"""What a model takes from its training data's options, to hold from then on."""

import json
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np

from .arrays import Array
from .errors import UsageError, warn
from .examples.examples import Examples
from .features.scope import NO_TIME


@dataclass(frozen=True)
class Settled:
    # Whether the encoders are calibrated.
    is_calibrated: bool = False
    # Whether `fit` has run, and how many networks there are.
    is_fitted: bool = False
    members: int = 1
    # The task of each head that is calibrated, and which of those only a table has.
    tasks: dict[str, str] = field(default_factory=dict)
    columns: list[str] = field(default_factory=list)
    # The fields that have been keys, the last one last. The model never sees them.
    keys: list[str] = field(default_factory=list)
    # Whether recency is measured from a cutoff.
    has_cutoffs: bool = False
    # The `key`, `cutoff` and `label` options that the label table was read with.
    table: dict[str, Any] = field(default_factory=dict)
    # The fields that later schemas added, as TABLE/FIELD: with which change each came,
    # and those that have yet to be calibrated.
    generations: dict[str, int] = field(default_factory=dict)
    waiting: list[str] = field(default_factory=list)
    # For a table whose names no longer show it, the field that is its rows' context.
    pair_keys: dict[str, str | None] = field(default_factory=dict)

    @classmethod
    def of(cls, stored: Array) -> Self:
        return cls(**json.loads(stored.tobytes()))

    @property
    def latest_key(self) -> str | None:
        """The FIELD that says which example is which, if training had one."""
        return next(reversed(self.keys), None)

    def stored(self) -> Array:
        return np.frombuffer(json.dumps(asdict(self)).encode(), np.uint8)

    def suits(self, examples: Examples) -> bool:
        """Whether the encoders' calibration holds for training on these."""
        has_key = examples.key is None or examples.key in self.keys
        has_cutoffs = "cutoff" in examples.facts
        return self.is_calibrated and has_key and has_cutoffs == self.has_cutoffs

    def calibrated_on(self, examples: Examples) -> Self:
        keys = [each for each in self.keys if each != examples.key]
        return replace(
            self,
            is_calibrated=True,
            keys=keys if examples.key is None else [*keys, examples.key],
            has_cutoffs="cutoff" in examples.facts,
            generations={},
            waiting=[],
            pair_keys={},
        )

    def anchors(self, examples: Examples) -> Array | None:
        """The time from which each example's recency is measured, if not its latest."""
        if not self.has_cutoffs or not len(examples):
            return None
        if "cutoff" in examples.facts:
            return examples.facts["cutoff"]
        newest = examples.facts["newest"]
        if newest[0] == NO_TIME:
            raise UsageError("the model needs a cutoff, and no event has a time")
        warn(
            "the model measures recency from a cutoff; as none is given, it takes the "
            "time of the newest event. Set another with --cutoff TIME"
        )
        return newest
