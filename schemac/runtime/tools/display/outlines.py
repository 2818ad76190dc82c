"""A model and a batch as compact trees."""

from torch import nn

from ...data.batch import BaseBatch
from ...data.forest import Forest
from ...leaves.base import FieldEncoder
from ...model import BaseModel
from ...nn.bags import Holder
from ...nn.keyed import Keyed
from ...nn.network import encoders_of, modules_by_type
from ...schema.errors import counted
from ...schema.tables import Schema, Type
from ..explain.rows_by_path import Place, places_in
from .text import Node, draw, first_few

_MOST_MODEL_LINES, _MOST_BATCH_LINES = 100, 30


def size_of(module: nn.Module) -> int:
    return sum(each.numel() for each in module.parameters())


def network_outline(network: nn.Module, schema: Schema) -> list[Node]:
    """The root's fields, each with its layer and the parameters in and beneath it.

    A type is shown, and counted, at the first field that holds it.
    """
    modules, encoders = modules_by_type(network, schema), encoders_of(network, schema)
    root = schema.example_type
    shown = {root}

    def fields_of(type_: Type) -> tuple[list[Node], int]:
        nodes, total = [], size_of(encoders[type_].combine)
        for field, module in modules[type_].items():
            layer, size, children = _layer(module), size_of(module), list[Node]()
            if field.child in shown:
                layer += f" of {_short(field.child)}, as above"
            elif field.child:
                shown.add(field.child)
                children, below = fields_of(field.child)
                layer, size = f"{layer} of {_short(field.child)}", size + below
            nodes.append(Node(field.label, [layer, f"{size:,}"], children, size))
            total += size
        return nodes, total

    nodes, total = fields_of(root)
    return [Node(_short(root), ["Encoder", f"{total:,}"], nodes, total)]


def of_model(model: BaseModel) -> str:
    return draw(model_outline(model), "<>", _MOST_MODEL_LINES)


def of_batch(batch: BaseBatch, title: str) -> str:
    return draw(batch_outline(batch.examples.forest, title), most=_MOST_BATCH_LINES)


def model_outline(model: BaseModel) -> Node:
    schema, networks, heads = model.schema, model.networks, model.heads
    title = f"{type(model).__name__} of {schema.root.name}: "
    title += counted(size_of(model), "parameter")
    if len(networks) > 1:
        title += f", in {len(networks)} networks like this one"
    nodes = network_outline(networks[0], schema)
    for head in heads:
        cells = f"{type(head).__name__} head", f"{size_of(head):,}"
        nodes.append(Node(str(head.name), cells))
    _, trees, linear, _ = model.blend.stats
    sizes = {"tree": len(trees.roots), "token": len(linear.keys)}
    if parts := [counted(count, name) for name, count in sizes.items() if count]:
        nodes.append(Node("blend", [" and ".join(parts), ""]))
    own = {"network", "twins", "heads", "blend"}
    nodes += [
        Node(name, [type(module).__name__, f"{size_of(module):,}"])
        for name, module in model.named_children()
        if name not in own
    ]
    return Node(title, children=nodes)


def batch_outline(forest: Forest, title: str) -> Node:
    """A line for each place that holds records, with their count and their scalars."""
    root = places_in(forest, by_key=False)
    nodes = {root: Node(title + _scalars(root))}
    for place in root.below():
        count = len(place.reached.rows)
        if place.holder and place.type and (count or place.folded_into):
            label = f"{place.field.label}: {count:,} {_short(place.type)}"
            if place.folded_into:
                label = f"{place.field.label}: counted above"
            nodes[place] = Node(label + _scalars(place))
            nodes[place.holder].children.append(nodes[place])
    return nodes[root]


def _scalars(place: Place) -> str:
    names = [each.field.label for each in place.fields if each.field.scalar]
    return f" ({first_few(names)})" if names else ""


def _layer(module: FieldEncoder) -> str:
    if isinstance(module, Keyed):
        return _layer(module.encoder)
    name = type(module).__name__
    item = module.item if isinstance(module, Holder) else None
    return f"{name} of {type(item).__name__}" if item else name


def _short(type_: Type) -> str:
    return "entries" if type_.is_entry else type_.name.rpartition(".")[2]
