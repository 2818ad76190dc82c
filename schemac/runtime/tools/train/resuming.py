"""The file in which training saves its state, to carry on after it was killed.

It is a checkpoint of the best weights so far, with the rest under `training`.
"""

import hashlib
import json
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ... import checkpoint
from ...model import BaseModel
from ...schema.errors import CheckpointError, warn
from ..connect import remote

_KEY = "training"
# Saving takes at most about this share of the time, however large the model is.
_MOST_TIME = 0.05


@dataclass
class StateFile:
    path: str
    # Seconds between saves.
    interval: float
    resumes: bool
    # Of all that must be the same for a run to carry on from the file.
    _identity: str = ""
    _due: float = 0.0

    def open(
        self, model: BaseModel, settings: object
    ) -> tuple[dict[str, Any], dict[str, Tensor]] | None:
        """The saved state, if there is one to resume from."""
        digest = hashlib.sha256(json.dumps([repr(model.config), settings]).encode())
        # The statistics stand for the data, and the weights for any `--init`.
        for name, value in model.state_dict().items():
            digest.update(f"{name} {tuple(value.shape)}".encode())
            digest.update(value.cpu().numpy().tobytes())
        self._identity, self._due = digest.hexdigest(), time.monotonic() + self.interval
        if not (self.resumes and self.exists()):
            return None
        header, tensors = checkpoint.read(self.path)
        state = header.get(_KEY)
        if not isinstance(state, dict) or state.get("identity") != self._identity:
            raise CheckpointError(
                f"{self.path}: saved by a run with other data, options, processes or "
                "generated code. Repeat that run's command, or go on from its weights "
                f"with --init {self.path}"
            )
        own = {n: t for n, t in tensors.items() if n.startswith(f"{_KEY}/")}
        return state, {name.partition("/")[2]: each for name, each in own.items()}

    def exists(self) -> bool:
        return remote.exists(self.path)

    def remove(self) -> None:
        if self.exists():
            remote.remove(self.path)

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def save(
        self,
        model: BaseModel,
        state: Mapping[str, Any],
        tensors: Mapping[str, Tensor],
    ) -> None:
        start = time.monotonic()
        header = {_KEY: {**state, "identity": self._identity}}
        named = {f"{_KEY}/{name}": each for name, each in tensors.items()}
        try:
            checkpoint.save(self.path, model, named.items(), **header)
        except OSError as error:
            # The run itself is sound, and there may be room again by its end.
            reason = str(error.strerror or error).lower()
            warn(f"{self.path}: {reason}; training goes on without saving its state")
        end = time.monotonic()
        self._due = end + max(self.interval, (end - start) / _MOST_TIME)
