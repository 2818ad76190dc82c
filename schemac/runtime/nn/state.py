"""Training options and calibration status, saved in checkpoints."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from ..data.batch import Examples


# The names of its fields are part of the checkpoint's format.
@dataclass(frozen=True)
class TrainingState:
    # Whether the encoders are calibrated, and whether `pretrain` and `fit` have run.
    is_calibrated: bool = False
    is_pretrained: bool = False
    is_fitted: bool = False
    is_weighted: bool = False
    members: int = 1
    # The task of each head that is calibrated, and which of those only a table has.
    tasks: dict[str, str] = field(default_factory=dict)
    columns: list[str] = field(default_factory=list)
    # For each target, the "weights" by which its class is chosen, or its interval.
    decisions: dict[str, Any] = field(default_factory=dict)
    # The fields that have been keys, the last one last. The model never sees them.
    keys: list[str] = field(default_factory=list)
    # The FIELDs that would have misled training, each with the reason.
    left_out: dict[str, str] = field(default_factory=dict)
    # What decides which examples validate: an identifier, and the share held out.
    entity: str | None = None
    held_out: float = 0.1
    # Whether recency is measured from a cutoff.
    has_cutoffs: bool = False
    # The options that gave the labels, and the inputs that they brought: nn/extras.py.
    table: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, Any] = field(default_factory=dict)
    # The fields that later schemas added, as TABLE/FIELD: with which change each came,
    # and those that have yet to be calibrated.
    generations: dict[str, int] = field(default_factory=dict)
    waiting: list[str] = field(default_factory=list)
    # For a table whose names no longer show it, the field that is its rows' context.
    pair_keys: dict[str, str | None] = field(default_factory=dict)

    @property
    def latest_key(self) -> str | None:
        """The FIELD that says which example is which, if training had one."""
        return next(reversed(self.keys), None)

    def calibrated_on(self, examples: Examples) -> Self:
        keys = [each for each in self.keys if each != examples.key]
        keys += filter(None, [examples.key])
        done = replace(self, is_calibrated=True, has_cutoffs="cutoff" in examples.facts)
        inputs = examples.table.inputs if examples.table else {}
        done = replace(done, inputs=inputs, is_pretrained=False, decisions={})
        return replace(done, keys=keys, generations={}, waiting=[], pair_keys={})
