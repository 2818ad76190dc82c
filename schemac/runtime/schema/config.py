"""The settings that shape a network."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral

from .errors import UsageError, did_you_mean

POOLINGS = ("mean", "max", "sum", "soft_sum", "logsumexp", "attention", "count")


@dataclass(frozen=True, kw_only=True)
class Config:
    """The network's shape. It is stored in the checkpoint."""

    # The width of every type's embedding.
    dim: int = 64
    # Layers in each type's encoder.
    depth: int = 1
    dropout: float = 0.0
    # How bags are summarised: one or more of POOLINGS. Then the exceptions, by FIELD.
    pooling: Sequence[str] = ("mean", "max", "soft_sum", "count")
    bag_pooling: Mapping[str, Sequence[str]] = field(default_factory=dict, hash=False)
    # How many networks `fit` trains and averages; by default, more on small data.
    members: int | None = None
    # Quantile bins for each number.
    bins: int = 8
    # The width of a text field's token table, and the most hashed rows in it.
    token_dim: int = 32
    token_buckets: int = 16_384

    def __post_init__(self) -> None:
        for name in ("dim", "depth", "members", "bins", "token_dim", "token_buckets"):
            value = getattr(self, name)
            if value is None and name == "members":
                continue
            if not isinstance(value, Integral) or int(value) < 1:
                raise UsageError(f"Config.{name} must be a whole number, at least 1")
            # NumPy's numbers, as a search over settings gives them, could not be saved.
            object.__setattr__(self, name, int(value))
        if not 0 <= self.dropout < 1:
            raise UsageError("Config.dropout must be at least 0 and below 1")
        object.__setattr__(self, "dropout", float(self.dropout))
        by_bag = {bag: _poolings(names) for bag, names in self.bag_pooling.items()}
        object.__setattr__(self, "pooling", _poolings(self.pooling))
        object.__setattr__(self, "bag_pooling", by_bag)


def _poolings(names: Sequence[str]) -> tuple[str, ...]:
    names = names.split(",") if isinstance(names, str) else names
    names = [name.strip().replace("log-sum-exp", "logsumexp") for name in names]
    for name in names or [""]:
        if name not in POOLINGS:
            hint = did_you_mean(name, POOLINGS) or f"; use {', '.join(POOLINGS)}"
            raise UsageError(f"unknown pooling '{name}'{hint}")
    return tuple(dict.fromkeys(names))
