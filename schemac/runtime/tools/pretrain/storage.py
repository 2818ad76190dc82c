"""What `anomalies` needs, as the tensors that a model keeps and saves."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ... import checkpoint
from ...model import BaseModel
from ...nn.network import encoders_of, nothing_for
from ...schema.errors import UsageError
from .classes import Bins, Choices
from .decoders import Decoders
from .outputs import Output
from .scores import Scoring

_PREFIX = "decoders/"
_TABLES: dict[str, Any] = {"Bins": Bins, "Choices": Choices}


class Stored(NamedTuple):
    decoders: Decoders
    scoring: Scoring

    def keep_in(self, model: BaseModel) -> None:
        outputs = self.decoders.outputs
        plan = [
            [e.field, e.aspect, e.number, e.names, type(e.table).__name__]
            for e in outputs
        ]
        named: dict[str, Any] = {"plan": _encoded(plan), **self.scoring._asdict()}
        for index, each in enumerate(outputs):
            own = each.table._asdict() | {"usual": each.usual}
            named |= {f"{index}/{name}": array for name, array in own.items()}
        named |= {f"layers/{n}": t for n, t in self.decoders.state_dict().items()}
        named["bias"] = _bias(model).clone()
        model.decoders = {
            _PREFIX + name: torch.as_tensor(each).cpu() for name, each in named.items()
        }

    @classmethod
    def of(cls, model: BaseModel) -> Self:
        named = {n.removeprefix(_PREFIX): t for n, t in model.decoders.items()}
        if not model.training_state.is_pretrained:
            raise UsageError("anomalies needs a model from pretrain")
        # Any further training changes the bias, and leaves the decoders behind.
        if "bias" not in named or not named["bias"].equal(_bias(model)):
            raise UsageError(
                "this model has changed since pretrain, or that was cut short; "
                + (
                    "use the checkpoint that it began from"
                    if model.training_state.is_fitted
                    else "run pretrain --init on it"
                )
            )
        with checkpoint.reading("the decoders"), torch.random.fork_rng(devices=[]):
            outputs = []
            for index, (field, aspect, number, names, kind) in enumerate(_plan(named)):
                keys = *_TABLES[kind]._fields, "usual"
                *arrays, usual = (named[f"{index}/{key}"].numpy() for key in keys)
                table = _TABLES[kind](*arrays)
                outputs.append(Output(field, aspect, number, names, table, usual))
            decoders = Decoders(outputs, model.config.dim)
            decoders.load_state_dict(
                {name: named[f"layers/{name}"] for name in decoders.state_dict()}
            )
            scoring = Scoring(*(named[name].numpy() for name in Scoring._fields))
        return cls(decoders.to(nothing_for(model.network).device), scoring)


def renamed(
    tensors: Mapping[str, Tensor], fields: Mapping[str, str]
) -> dict[str, Tensor]:
    """A checkpoint's decoders for a later schema. `fields` maps new names to old."""
    own = {name: each for name, each in tensors.items() if name.startswith(_PREFIX)}
    if own:
        plan, later = _plan(own, _PREFIX), {old: new for new, old in fields.items()}
        plan = [[later.get(field, ""), *rest] for field, *rest in plan]
        own[f"{_PREFIX}plan"] = _encoded(plan)
    return own


def _plan(tensors: Mapping[str, Tensor], prefix: str = "") -> Any:
    return json.loads(tensors[f"{prefix}plan"].numpy().tobytes())


def _encoded(plan: Any) -> Tensor:
    return torch.tensor(np.frombuffer(json.dumps(plan).encode(), np.uint8))


def _bias(model: BaseModel) -> Tensor:
    root = encoders_of(model.network, model.schema)[model.schema.example_type]
    return root.combine.bias.detach().float().cpu()
