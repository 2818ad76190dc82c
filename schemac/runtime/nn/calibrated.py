"""Modules whose statistics come from data, and travel in their state dict."""

from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..arrays import Array


class Calibrated(nn.Module):
    """Holds `stats`: an array, or a dataclass of arrays or of such dataclasses.

    They are not buffers, so casting or moving a model leaves them exact, on the host.
    """

    stats: Any = None
    # Set while `fit` runs. Otherwise only `Config.dropout` makes outputs random.
    is_fitting = False

    @property
    def regularises(self) -> bool:
        return self.training and self.is_fitting

    def adopt(self, stats: Any) -> None:
        """Take new statistics, and give the parameters the shapes that follow."""
        self.stats = stats

    def resize(self, name: str, *shape: int, std: float = 0.0) -> None:
        """Make a parameter, unless there is one of this shape already."""
        old: Tensor | None = getattr(self, name, None)
        if old is None or old.shape != shape:
            values = torch.randn(shape) * std
            setattr(self, name, nn.Parameter(values if old is None else values.to(old)))

    def keep_rows(
        self, name: str, old: Tensor, sources: Array, std: float = 0.0
    ) -> None:
        """Fill a parameter with the rows of `old` at `sources`, and new ones for -1."""
        new: Tensor = getattr(self, name)
        kept = torch.from_numpy(sources >= 0)
        with torch.no_grad():
            values = (torch.randn(new.shape) * std).to(new)
            values[kept] = old[torch.from_numpy(sources)[kept]]
            new.copy_(values)

    def _save_to_state_dict(
        self, destination: Any, prefix: str, keep_vars: bool
    ) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for key, array in _arrays(self.stats, f"{prefix}stats"):
            destination[key] = torch.from_numpy(np.array(array))

    def _load_from_state_dict(self, state: Any, prefix: str, *rest: Any) -> None:
        keys = [key for key, _ in _arrays(self.stats, f"{prefix}stats")]
        if missing := [key for key in keys if key not in state]:
            _metadata, _strict, missing_keys, *_ = rest
            missing_keys += missing
        elif keys:
            arrays = {key: state.pop(key).cpu().numpy().copy() for key in keys}
            self.adopt(_rebuilt(self.stats, f"{prefix}stats", arrays.__getitem__))
        super()._load_from_state_dict(state, prefix, *rest)


def _arrays(stats: Any, key: str) -> Iterator[tuple[str, Array]]:
    if is_dataclass(stats):
        for each in fields(stats):
            yield from _arrays(getattr(stats, each.name), f"{key}_{each.name}")
    elif stats is not None:
        yield key, stats


def _rebuilt(stats: Any, key: str, array: Callable[[str], Array]) -> Any:
    if stats is None or not is_dataclass(stats) or isinstance(stats, type):
        return None if stats is None else array(key)
    names = [each.name for each in fields(stats)]
    parts = {n: _rebuilt(getattr(stats, n), f"{key}_{n}", array) for n in names}
    return replace(stats, **parts)
