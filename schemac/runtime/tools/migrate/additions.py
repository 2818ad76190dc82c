"""Fields and enum values that a checkpoint lacks.

They start with no effect on any prediction. A new field also waits, hidden from the
network, until training data gives it values to be calibrated on.
"""

import json
import math
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from ...data.batch import Examples
from ...data.columns import Array, Column, Numbers, Ragged, Strings, positions_in
from ...data.conversions import keys_of
from ...leaves.base import FieldEncoder
from ...leaves.category import Category
from ...leaves.vocabulary import Vocabulary
from ...model import BaseModel
from ...nn import preparing
from ...nn.bags import Holder
from ...nn.classes import classes_of
from ...nn.heads import Classes, Head, MultiClass
from ...nn.keyed import Keyed
from ...nn.multilabel import MultiLabel
from ...nn.network import Modules, modules_by_type
from ...nn.preparing import Masked, announce
from ...schema.changes import pair_values
from ...schema.errors import note, shown
from ...schema.matching import Link, Match
from ...schema.scalars import Enumeration
from ...schema.tables import Field, Type
from ..train import screening
from . import blend

# The share of a class that the model has yet to meet.
_UNMET = 1e-9
_MOST_LISTED = 8


def make_room(model: BaseModel, found: Match, fresh: Container[nn.Module]) -> None:
    """Finish a model that has taken a checkpoint's tensors, but for `fresh` modules."""
    enums = {
        (link.owners[1].table, link.new.label): keys
        for link in found.links
        if link.keeps and link.new and (keys := _enum_keys(link))
    }
    kept = {each.table for each in found.types}
    stages = {t: i for i, stage in enumerate(model.schema.stages) for t in stage}
    for network in model.networks:
        for type_, modules in modules_by_type(network, model.schema).items():
            table = type_.table.__name__
            for field, module in modules.items():
                if module in fresh and table in kept:
                    _silence(module)
                if module in fresh and field.child and isinstance(module, Holder):
                    # The old fields stay as they are, so the new bound any new cycle.
                    is_bounded = np.array(stages[field.child] == stages[type_])
                    module.stats = module.stats._replace(is_bounded=is_bounded)
                leaf = module.item if isinstance(module, Holder) else module
                if isinstance(leaf, Category) and (table, field.label) in enums:
                    _rekey(leaf, enums[table, field.label][0])
    blend.rekey(model.blend, {"/".join(name): keys for name, keys in enums.items()})
    if found.old.examples != found.new.examples:
        blend.outdate(model.blend)
    for head in model.heads:
        if isinstance(head, MultiClass) and head.name in found.targets:
            way = found.follow(found.old.targets[found.targets[head.name]].field)
            if head.scalar(model.schema) and (keys := _enum_keys(way[-1])):
                _reclassify(model, head, *keys)


def calibrate_new(model: BaseModel, examples: Examples) -> None:
    """Leave alone all that a checkpoint brought."""
    calibrate_new_fields(model, examples)
    calibrate_new_heads(model, examples)


def calibrate_new_heads(model: BaseModel, examples: Examples) -> None:
    known = model.training_state.tasks
    model.calibrate_heads(examples, again=False)
    for head in model.heads:
        if head.name in known and head.task(examples):
            _meet_classes(model, head, examples)


def calibrate_new_fields(
    model: BaseModel, examples: Examples, use: Sequence[str] = (), total: int = 0
) -> None:
    """All of them, unless the calibration so far holds for training on these."""
    state = model.training_state
    if state.is_pretrained and examples.key and examples.key not in state.keys:
        # Hiding the key is enough. Calibrating on a few labels would lose the rest.
        model.set_state(state := replace(state, keys=[*state.keys, examples.key]))
    has_key = examples.key is None or examples.key in state.keys
    is_alike = has_key and ("cutoff" in examples.facts) == state.has_cutoffs
    is_alike &= not any(each in state.left_out for each in use)
    is_alike &= state.inputs == (examples.table.inputs if examples.table else {})
    if not (state.is_calibrated and is_alike):
        if state.is_calibrated:
            note("note: the key, cutoff or inputs changed, so all is calibrated again")
        screening.calibrate(model, examples, use, total)
    elif state.waiting:
        model.set_state(replace(state, waiting=[]))
        try:
            members = [model.masked(examples, each) for each in model.networks]
        finally:
            model.set_state(state)
        model.set_state(replace(state, waiting=_calibrate(members, state.waiting)))


def _calibrate(members: Sequence[Masked], waiting: Sequence[str]) -> list[str]:
    """Calibrate the waiting fields that have values here, and return the others."""
    first = members[0]
    places = _fields_at(waiting, first.by_type)
    ready = {f: place for f, place in places.items() if _tells(first.columns[f])}
    for masked in members:
        # Those that go on waiting must be silent for when their turn comes.
        modules = {field: masked.modules[field] for field in places}
        silent = [m for f, m in modules.items() if f not in ready or _is_silent(m)]
        noticed = preparing.calibrate(masked, ready)
        # Calibration makes some parameters anew.
        for module in silent:
            _silence(module)
    announce(noticed, first.forest.schema)
    rest = sorted({*waiting} - {*ready.values()})
    if ready:
        note(f"note: calibrated what is new: {listed(sorted(ready.values()))}")
    if rest:
        note(f"note: still without effect, for want of values: {listed(rest)}")
    return rest


@contextmanager
def frozen(model: BaseModel) -> Iterator[None]:
    """Keep waiting fields silent, as training would make biases of their absence."""
    parameters, waiting = [], model.training_state.waiting
    for network in model.networks if waiting else ():
        by_type = modules_by_type(network, model.schema)
        places = _fields_at(waiting, by_type)
        modules = [m for own in by_type.values() for f, m in own.items() if f in places]
        parameters += [p for m in modules for p in m.parameters() if p.requires_grad]
    for each in parameters:
        each.requires_grad = False
    try:
        yield
    finally:
        for each in parameters:
            each.requires_grad = True


def _meet_classes(model: BaseModel, head: Head, examples: Examples) -> None:
    """Add the classes that are new, and give all that are unmet their shares."""
    if not isinstance(head, MultiClass):
        return
    old = head.stats
    found = classes_of(head, examples.forest.schema, head.found(examples))
    new = np.flatnonzero(old.places(found.keys) < 0)
    if len(new):
        names = [*head.classes, *(json.loads(found.names.tobytes())[e] for e in new)]
        picks = np.append(np.arange(len(old.keys)), np.full(len(new), -1))
        _reorder(model, head, np.append(old.keys, found.keys[new]), names, picks)
        added = shown(names[-len(new) :])
        note(f"note: '{head.name}' has {len(new):,} more classes: {added}")
    shares, labels = head.stats.shares, head.labels(examples).values
    counts = (
        labels[:, :-1].sum(0)
        if labels.ndim > 1
        else np.bincount(labels, minlength=len(shares))
    )
    if not (is_met := (shares <= _UNMET) & (counts > 0)).any():
        return
    shares = np.where(is_met, (counts + 0.5) / (len(labels) + 1), shares)
    is_set = isinstance(head, MultiLabel)
    head.stats = head.stats._replace(shares=shares if is_set else shares / shares.sum())
    prior, bias = torch.from_numpy(head.prior()).to(head.bias), head.bias.detach()
    trained = torch.from_numpy(~is_met & (shares > _UNMET))
    shift = 0 if is_set or not trained.any() else (bias - prior)[trained].mean()
    bias[torch.from_numpy(is_met)] = prior[torch.from_numpy(is_met)] + shift


def listed(places: Sequence[str]) -> str:
    names = ", ".join(each.replace("/", ".", 1) for each in places[:_MOST_LISTED])
    more = len(places) - _MOST_LISTED
    return f"{names}, and {more} more" if more > 0 else names


def _outputs(module: FieldEncoder) -> list[Tensor]:
    inner = module.encoder if isinstance(module, Keyed) else module
    own = _outputs(inner.second) if inner.second else []
    return [*map(module.get_parameter, module.outputs), *own]


def _fields_at(
    places: Sequence[str], by_type: Mapping[Type, Modules]
) -> dict[Field, str]:
    """The encoded fields that a checkpoint has these names for."""
    named = {f: type_.stored_name(f) for type_, own in by_type.items() for f in own}
    return {field: name for field, name in named.items() if name in set(places)}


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


def _enum_keys(link: Link) -> blend.Keys | None:
    """None unless an enum changed."""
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


def renames_values(found: Match) -> bool:
    """Whether an enum's value now goes by another key."""
    keys = filter(None, map(_enum_keys, found.links))
    return any(old not in (None, new) for each, _ in keys for new, old in each.items())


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
    model: BaseModel, head: MultiClass, sources: dict[int, int | None], named: set[int]
) -> None:
    old, names = head.stats, head.classes
    fresh = classes_of(head, model.schema)
    places = {key: index for index, key in enumerate(old.keys.tolist())}
    # Calibration may have met numbers that the enum had no names for.
    unnamed = {key: index for key, index in places.items() if key not in named}
    rows = [
        unnamed.pop(key, -1) if (source := sources[key]) is None else places[source]
        for key in fresh.keys.tolist()
    ]
    unnamed = {key: index for key, index in unnamed.items() if key not in sources}
    keys = np.append(fresh.keys, np.array([*unnamed], np.int64))
    names = [*json.loads(fresh.names.tobytes()), *(names[e] for e in unnamed.values())]
    _reorder(model, head, keys, names, np.array([*rows, *unnamed.values()], np.int64))


def _reorder(
    model: BaseModel, head: MultiClass, keys: Array, names: list[object], picks: Array
) -> None:
    """Each class takes an earlier one's weights; with -1, it is all but impossible."""
    blend.reorder(model.blend, head.name, picks)
    if "weights" in head.decision:
        state, weights = model.training_state, np.append(head.decision["weights"], 1)
        own = {head.name: head.decision | {"weights": weights[picks].tolist()}}
        model.set_state(replace(state, decisions=state.decisions | own))
    weight, bias = head.weight.detach().clone(), head.bias.detach().clone()
    shares = np.append(head.stats.shares, _UNMET)[picks]
    head.adopt(
        Classes(keys, np.frombuffer(json.dumps(names).encode(), np.uint8), shares)
    )
    # The mean of the other logits is never above their largest.
    share = float(not isinstance(head, MultiLabel))
    with torch.no_grad():
        head.weight.copy_(torch.cat([weight, share * weight.mean(0, True)])[picks])
        unmet = share * bias.mean(0, True) + math.log(_UNMET)
        head.bias.copy_(torch.cat([bias, unmet])[picks])
