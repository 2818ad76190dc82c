"""Fitting a generated network to its schema and to the user's choices."""

import copy
from collections.abc import Mapping
from typing import Any

from torch import nn

from .config import Config
from .errors import UsageError
from .nn.bags import Bag
from .nn.calibrated import Calibrated
from .nn.custom import Custom
from .nn.field import FieldEncoder
from .nn.keyed import Keyed
from .remarks import place_of
from .schema import Schema
from .visible import encoders_of, field_modules


def assemble(
    network: nn.Module, schema: Schema, config: Config, custom: Mapping[str, nn.Module]
) -> None:
    for text, names in config.bag_pooling.items():
        for owner, attribute in _places(network, schema, text):
            bag = getattr(owner, attribute)
            if not isinstance(bag, Bag):
                raise UsageError(f"'{text}' is not read as a bag, so it has no pooling")
            bag.pool_by(names)
    for text, module in custom.items():
        if not isinstance(module, nn.Module):
            raise UsageError(f"the encoder of '{text}' must be an nn.Module")
        if not all(each.field.scalar for each in schema.find(text).named):
            raise UsageError(f"'{text}' holds records; name one of their fields")
        for owner, attribute in _places(network, schema, text):
            if isinstance(bag := getattr(owner, attribute), Bag):
                owner, attribute = bag, "item"
            setattr(owner, attribute, Custom(getattr(owner, attribute), module))
    for field, bound in field_modules(network, schema).items():
        bound.bind(field)


def twin(
    network: nn.Module, schema: Schema, config: Config, custom: Mapping[str, nn.Module]
) -> nn.Module:
    """A network with the same calibration and other random weights."""
    constructor: Any = type(network)
    made: nn.Module = constructor(config)
    assemble(made, schema, config, copy.deepcopy(custom))
    others = dict(network.named_modules())
    for name, module in made.named_modules():
        other = others.get(name)
        if isinstance(module, Calibrated) and isinstance(other, type(module)):
            module.adopt(other.stats)
    return made.to(next(network.parameters())).train(network.training)


def _places(
    network: nn.Module, schema: Schema, text: str
) -> list[tuple[nn.Module, str]]:
    """The modules that hold a FIELD's encoders, and under which attributes."""
    routes = schema.find(text).named
    if any(step.key is not None for route in routes for step in route.steps):
        raise UsageError(f"'{text}': name a whole field here, not one key")
    named = {route.field for route in routes}
    places: list[tuple[nn.Module, str]] = [
        (encoder, field.attribute)
        for type_, encoder in encoders_of(network, schema).items()
        for field in type_.fields
        if field in named
        and isinstance(module := encoder._modules.get(field.attribute), FieldEncoder)
        and not isinstance(module, Keyed)
    ]
    if not places:
        raise UsageError(f"the model does not read '{text}'")
    # Weights belong to types, and only the compiler can give a place a type of its own.
    passed = {step.field for route in routes for step in route.steps[:-1]}
    others = field_modules(network, schema).keys() - passed
    shared = {each.child for each in others if not each.closes_cycle}
    if any(each.child in shared for each in passed):
        raise UsageError(
            f"'{text}' shares its weights with other places; name them all, as "
            f"'{place_of(routes[0].field, schema)}'"
        )
    return places
