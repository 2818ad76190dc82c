"""Fields and enum values that a checkpoint lacks.

They start with no effect on any prediction. A new field also waits, hidden from the
network, until training data gives it values to be calibrated on.
"""

import json
import math
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from .. import preparing, remarks
from ..arrays import Array, positions_in
from ..columns import Column, Numbers, Ragged, Strings
from ..errors import note
from ..examples.examples import Examples
from ..features.categories import Vocabulary, keys_of
from ..nn.bags import Bag, Child, Holder
from ..nn.classifiers import Classes, Classifier, MultiClass
from ..nn.custom import Custom
from ..nn.field import FieldEncoder
from ..nn.heads import Head
from ..nn.keyed import Keyed
from ..nn.numbers import Number
from ..nn.tokens import Category
from ..scalars import Enumeration
from ..schema import Schema
from ..visible import Visible, fields_at, modules_by_type
from .describing import Parts
from .fields import pair_values
from .matching import Link, Match

# The share of a class that the model has yet to meet.
_UNMET = 1e-9
_MOST_LISTED = 8


def make_room(parts: Parts, found: Match, fresh: Container[nn.Module]) -> None:
    """Finish a model that has taken a checkpoint's tensors, but for `fresh` modules."""
    enums = {
        (link.owners[1].table, link.new.label): keys
        for link in found.links
        if link.keeps and link.new and (keys := _enum_keys(link))
    }
    kept = {each.table for each in found.types}
    stages = {t: i for i, stage in enumerate(parts.schema.stages) for t in stage}
    for network in parts.networks:
        for type_, modules in modules_by_type(network, parts.schema).items():
            table = type_.table.__name__
            for field, module in modules.items():
                if module in fresh and table in kept:
                    _silence(module)
                if module in fresh and field.child and isinstance(module, Holder):
                    # The old fields stay as they are, so the new bound any new cycle.
                    is_bounded = np.array(stages[field.child] == stages[type_])
                    module.stats = replace(module.stats, is_bounded=is_bounded)
                leaf = module.item if isinstance(module, Holder) else module
                if isinstance(leaf, Category) and (table, field.label) in enums:
                    _rekey(leaf, enums[table, field.label][0])
    for head in parts.heads:
        if isinstance(head, Classifier) and head.name in found.targets:
            way = found.follow(found.old.targets[found.targets[head.name]].field)
            if head.target.scalar(parts.schema) and (keys := _enum_keys(way[-1])):
                _reclassify(head, parts.schema, *keys)


def calibrate(members: Sequence[Visible], waiting: Sequence[str]) -> list[str]:
    """Calibrate the waiting fields that have values here, and return the others."""
    first = members[0]
    places = fields_at(waiting, first.by_type)
    ready = {f: place for f, place in places.items() if _tells(first.columns[f])}
    for visible in members:
        # Those that go on waiting must be silent for when their turn comes.
        modules = {field: visible.modules[field] for field in places}
        silent = [m for f, m in modules.items() if f not in ready or _is_silent(m)]
        noticed = preparing.calibrate(visible, ready)
        # Calibration makes some parameters anew.
        for module in silent:
            _silence(module)
    remarks.announce(noticed, first.forest.schema)
    rest = sorted({*waiting} - {*ready.values()})
    if ready:
        note(f"note: calibrated what is new: {listed(sorted(ready.values()))}")
    if rest:
        note(f"note: still without effect, for want of values: {listed(rest)}")
    return rest


@contextmanager
def frozen(parts: Parts, waiting: Sequence[str]) -> Iterator[None]:
    """Keep waiting fields silent, as training would make biases of their absence."""
    parameters = []
    for network in parts.networks if waiting else ():
        by_type = modules_by_type(network, parts.schema)
        places = fields_at(waiting, by_type)
        modules = [m for own in by_type.values() for f, m in own.items() if f in places]
        parameters += [p for m in modules for p in m.parameters() if p.requires_grad]
    for each in parameters:
        each.requires_grad = False
    try:
        yield
    finally:
        for each in parameters:
            each.requires_grad = True


def meet_classes(head: Head, examples: Examples) -> None:
    """Give an enum's new values their shares, and leave the others' biases be."""
    if not isinstance(head, Classifier) or not (head.stats.shares <= _UNMET).any():
        return
    before = zip(head.stats.keys, head.stats.shares, head.bias.tolist(), strict=True)
    biases = {key: bias for key, share, bias in before if share > _UNMET}
    head.calibrate(examples)
    places = [index for index, key in enumerate(head.stats.keys) if key in biases]
    with torch.no_grad():
        trained = head.bias.new_tensor([biases[key] for key in head.stats.keys[places]])
        if isinstance(head, MultiClass):
            head.bias.add_((trained - head.bias[places]).mean())
        head.bias[places] = trained


def listed(places: Sequence[str]) -> str:
    names = ", ".join(each.replace("/", ".", 1) for each in places[:_MOST_LISTED])
    more = len(places) - _MOST_LISTED
    return f"{names}, and {more} more" if more > 0 else names


def _outputs(module: FieldEncoder) -> list[Tensor]:
    """What a field's part in its product is linear in."""
    if isinstance(module, Keyed):
        return _outputs(module.encoder)
    if isinstance(module, Category):
        return [module.table.weight]
    if isinstance(module, Number):
        return [module.weight, module.codes.weight]
    if isinstance(module, Child):
        return [module.weight, module.absent]
    if isinstance(module, Bag):
        return [module.weight, module.bypass]
    if isinstance(module, Custom):
        return [module.gain, module.absent]
    return [module.get_parameter("weight")]


def _silence(module: FieldEncoder) -> None:
    # What lies beneath stays random, or no gradient would reach these.
    for each in _outputs(module):
        nn.init.zeros_(each)


def _is_silent(module: FieldEncoder) -> bool:
    return not any(each.any() for each in _outputs(module))


def _tells(column: Column) -> bool:
    # Old records give a new field its default, which is nothing to calibrate on.
    if isinstance(column, Numbers | Strings):
        values = column.values if isinstance(column, Numbers) else column.hashes()
        present = column.mask()
        return bool(
            present.any() and (not present.all() or (values != values[0]).any())
        )
    assert isinstance(column, Ragged)
    return bool(column.lengths.any())


def _enum_keys(link: Link) -> tuple[dict[int, int | None], set[int]] | None:
    """If an enum changed: each value's key with its old one, and all the old keys."""
    old, new = link.old and link.old.scalar, link.new and link.new.scalar
    if not (isinstance(old, Enumeration) and isinstance(new, Enumeration)):
        return None
    if old.symbols == new.symbols:
        return None
    before, after, pairs = _keys(old), _keys(new), pair_values(old, new)
    sources = {
        key: before[pairs[n]] if n in pairs else None for n, key in after.items()
    }
    return sources, set(before.values())


def _keys(enum: Enumeration) -> dict[int, int]:
    numbers = list(enum.names())
    keys = keys_of(Numbers(np.array(numbers, np.int32)), enum)
    return dict(zip(numbers, keys.tolist(), strict=True))


def _rekey(module: Category, sources: dict[int, int | None]) -> None:
    """A new value starts with the row of unknown values, which is what it had."""
    old, weight = module.stats, module.table.weight
    keys = sorted(sources)
    earlier = np.array([sources[key] or 0 for key in keys], np.int64)
    is_new = np.array([sources[key] is None for key in keys], bool)
    places = np.where(is_new, -1, positions_in(old.keys, earlier))
    rows = np.concatenate([[0, 1], 2 + places])
    counts = old.counts[rows] if len(old.counts) else old.counts
    module.adopt(Vocabulary(np.array(keys, np.int64), old.buckets, counts))
    module.table.carry_over(weight.detach().clone(), rows)


def _reclassify(
    head: Classifier, schema: Schema, sources: dict[int, int | None], named: set[int]
) -> None:
    """A new class starts as all but impossible."""
    old, names = head.stats, head.classes
    weight, bias = head.weight.detach().clone(), head.bias.detach().clone()
    places = {key: index for index, key in enumerate(old.keys.tolist())}
    head.bind(schema)
    # Calibration may have met numbers that the enum had no names for.
    unnamed = {key: index for key, index in places.items() if key not in named}
    rows = [
        unnamed.pop(key, -1) if (source := sources[key]) is None else places[source]
        for key in head.stats.keys.tolist()
    ]
    unnamed = {key: index for key, index in unnamed.items() if key not in sources}
    keys = np.append(head.stats.keys, np.array([*unnamed], np.int64))
    text = json.dumps([*head.classes, *(names[index] for index in unnamed.values())])
    picks: Array = np.array([*rows, *unnamed.values()], np.int64)
    shares = np.append(old.shares, _UNMET)[picks]
    head.adopt(Classes(keys, np.frombuffer(text.encode(), np.uint8), shares))
    # The mean of the other logits is never above their largest.
    share = float(isinstance(head, MultiClass))
    with torch.no_grad():
        head.weight.copy_(torch.cat([weight, share * weight.mean(0, True)])[picks])
        unmet = share * bias.mean(0, True) + math.log(_UNMET)
        head.bias.copy_(torch.cat([bias, unmet])[picks])
