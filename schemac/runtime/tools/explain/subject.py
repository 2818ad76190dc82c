"""The model that is inspected: what it makes of each place, and what it estimates."""

from typing import Literal

import torch

from ...data.batch import CPU, Examples
from ...data.columns import Array
from ...leaves.base import FieldEncoder
from ...model import BaseModel
from ...nn.bags import Holder
from ...nn.heads import Head, Regression
from ...nn.keyed import Keyed
from ...nn.network import hidden_keys, modules_by_type
from ...schema.errors import UsageError
from ...schema.paths import Route
from ...schema.tables import Field
from .rows_by_path import Place

Role = Literal["input", "target", "key", "excluded"]


class Subject:
    def __init__(self, model: BaseModel, device: torch.device = CPU) -> None:
        schema, network, state = model.schema, model.network, model.training_state
        self.heads: list[Head] = list(model.heads)
        self._model, self._device, heads = model, device, self.heads
        self.key = state.latest_key
        self._modules: dict[Field, FieldEncoder] = {}
        self._keyed: list[tuple[Route[Field], Keyed]] = []
        # The fields whose lists are one value.
        self.vectors: set[Field] = set()
        for type_, modules in modules_by_type(network, schema).items():
            for field, module in modules.items():
                if isinstance(module, Keyed):
                    if not module.has_path:
                        continue
                    path = schema.find(module.path, type_)
                    self._keyed += [(route, module) for route in path.named]
                    if module.length:
                        self.vectors.update(route.field for route in path.scalars)
                else:
                    self._modules[field] = module
                    self.vectors.update([field] * bool(module.length))

        hidden = [*hidden_keys(network, schema), *map(schema.find, state.left_out)]
        targets = {head: found for head in heads if (found := head.path(schema))}
        self._classes = [
            route
            for head, path in targets.items()
            if not (isinstance(head, Regression) or head.test)
            for route in path.named
        ]
        keys = [*state.keys, *([schema.grouping.key] if schema.grouping else [])]
        for join in schema.joins:
            keys += [join.our_path, f"{join.path}.{join.theirs}"]
        self._roles: list[tuple[Role, Route[Field]]] = [
            *(("target", route) for path in targets.values() for route in path.named),
            *(("key", route) for each in keys for route in schema.find(each).named),
            *(("excluded", route) for path in hidden for route in path.named),
        ]

    def estimates(self, examples: Examples) -> dict[str, Array]:
        """Probabilities or values, by target."""
        outputs = self._model.infer(
            self._model.batch_class(examples, device=self._device), self._model.heads
        )
        return {head.name: head.estimates(outputs[head.name]) for head in self.heads}

    def role(self, place: Place) -> Role:
        for role, route in self._roles:
            if place.passes(route):
                return role
        return "input" if self.module(place) else "excluded"

    def has_classes(self, place: Place) -> bool:
        """Whether its values are a target's classes, though they may be numbers."""
        return any(place.passes(route) for route in self._classes)

    def module(self, place: Place) -> FieldEncoder | None:
        """What reads the place, unless it is hidden from that."""
        for route, keyed in self._keyed:
            if place.passes(route):
                return keyed.encoder
        is_reached = all(step.field in self._modules for step in place.steps)
        return self._modules[place.field] if is_reached else None

    def leaf(self, place: Place) -> FieldEncoder | None:
        """What reads each of its scalars."""
        module = self.module(place)
        return module.item if isinstance(module, Holder) else module


def predictor(model: BaseModel, device: torch.device = CPU) -> Subject:
    if not len(model.heads):
        raise UsageError("this model has no target, so there is nothing to explain")
    return Subject(model, device)
