"""The settings that shape a network."""

from dataclasses import dataclass

from ..errors import UsageError


@dataclass(frozen=True, kw_only=True)
class Config:
    """The network's shape. It is stored in the checkpoint."""

    # The width of every type's embedding.
    dim: int = 64
    # Layers in each type's encoder.
    depth: int = 1
    dropout: float = 0.0
    # Quantile bins for each number.
    bins: int = 8
    # The width of a text field's token table, and the most hashed rows in it.
    token_dim: int = 32
    token_buckets: int = 16_384

    def __post_init__(self) -> None:
        for name in ("dim", "depth", "bins", "token_dim", "token_buckets"):
            if getattr(self, name) < 1:
                raise UsageError(f"Config.{name} must be at least 1")
        if not 0 <= self.dropout < 1:
            raise UsageError("Config.dropout must be at least 0 and below 1")
