"""Finding a generated network's modules, and fitting it to the user's choices."""

import copy
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from ..imports import need
from ..leaves.base import Calibrated, FieldEncoder
from ..schema.config import Config
from ..schema.errors import UsageError
from ..schema.paths import Path
from ..schema.tables import Field, Schema, Type
from .bags import Bag
from .custom import Custom
from .product import Encoder

Modules = dict[Field, FieldEncoder]
Customs = Mapping[str, nn.Module | str]
Network = nn.Module


def encoders_of(network: Network, schema: Schema) -> dict[Type, Encoder]:
    encoders = (each for each in network.children() if isinstance(each, Encoder))
    return {schema.types[each._table]: each for each in encoders}


def modules_by_type(network: Network, schema: Schema) -> dict[Type, Modules]:
    found: dict[Type, Modules] = {}
    for type_, encoder in encoders_of(network, schema).items():
        own = found[type_] = {}
        for name, module in encoder.named_children():
            if isinstance(module, FieldEncoder):
                own[module.field_in(type_, name)] = module
    return found


def field_modules(network: Network, schema: Schema) -> Modules:
    by_type = modules_by_type(network, schema)
    return {field: module for own in by_type.values() for field, module in own.items()}


def hidden_keys(network: Network, schema: Schema) -> list[Path[Field]]:
    encoders = encoders_of(network, schema).items()
    return [schema.find(text, type_) for type_, e in encoders for text in e._hidden]


def nothing_for(network: Network) -> Tensor:
    """The embeddings of no rows, in the network's width, precision and device."""
    bias = next(e for e in network.children() if isinstance(e, Encoder)).combine.bias
    return bias.new_zeros(0, len(bias))


def is_trained(network: Network) -> bool:
    return any(e.combine.bias[0] for e in network.children() if isinstance(e, Encoder))


def assemble(network: Network, schema: Schema, config: Config, custom: Customs) -> None:
    for field, bound in field_modules(network, schema).items():
        bound.bind(field)
    for text, names in config.bag_pooling.items():
        for owner, attribute in _places(network, schema, text):
            if not isinstance(bag := getattr(owner, attribute), Bag):
                raise UsageError(f"'{text}' is not read as a bag, so it has no pooling")
            bag.pool_by(names)
    for text, module in custom.items():
        if not isinstance(module, nn.Module | str):
            wanted = "an nn.Module, or the name of a pretrained model"
            raise UsageError(f"the encoder of '{text}' must be {wanted}")
        if not all(each.field.scalar for each in schema.find(text).named):
            raise UsageError(f"'{text}' holds records; name one of their fields")
        for owner, attribute in _places(network, schema, text):
            if isinstance(bag := getattr(owner, attribute), Bag):
                owner, attribute = bag, "item"
            leaf = getattr(owner, attribute)
            if isinstance(module, str):
                need("tools.pretrained", module).attach(leaf, text, module)
            else:
                setattr(owner, attribute, Custom(leaf, module))


def twin(network: Any, schema: Schema, config: Config, custom: Customs) -> Network:
    """A network with the same calibration and other random weights."""
    made: Network = type(network)(config)
    assemble(made, schema, config, copy.deepcopy(custom))
    others: Any = dict(network.named_modules())
    for name, module in made.named_modules():
        if isinstance(module, Calibrated) and type(others.get(name)) is type(module):
            module.adopt(others[name].stats)
    return made.to(nothing_for(network)).train(network.training)


def _places(network: Network, schema: Schema, text: str) -> list[tuple[nn.Module, str]]:
    """The modules that hold a FIELD's encoders, and under which attributes."""
    routes, modules = schema.find(text).named, field_modules(network, schema)
    if any(step.key is not None for route in routes for step in route.steps):
        raise UsageError(f"'{text}': name a whole field here, not one key")
    if not (named := {route.field for route in routes} & modules.keys()):
        raise UsageError(f"the model does not read '{text}'")
    # Weights belong to types, and only the compiler can give a place a type of its own.
    passed = {step.field for route in routes for step in route.steps[:-1]}
    shared = {each.child for each in modules.keys() - passed if not each.closes_cycle}
    if any(each.child in shared for each in passed):
        advice = f"name them all, as '{schema.path_of(routes[0].field)}'"
        raise UsageError(f"'{text}' shares its weights with other places; {advice}")
    encoders = encoders_of(network, schema).items()
    return [(e, f.attribute) for t, e in encoders for f in t.fields if f in named]
