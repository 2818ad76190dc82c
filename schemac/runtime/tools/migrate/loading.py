"""Loading a model whose schema may have changed since its checkpoint."""

import json
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ... import checkpoint
from ...data.shaping import split_key_option
from ...model import BaseModel
from ...nn.state import TrainingState
from ...schema.config import Config
from ...schema.description import DescribedField, DescribedType, Description
from ...schema.errors import CheckpointError, UsageError, note
from ...schema.matching import Match, Verdict, match
from ...schema.tables import Schema
from ..pretrain import storage
from . import additions, blend

_MOST_LISTED = 10


def load(
    path: str | os.PathLike[str], make: Callable[[Config], BaseModel], migrate: bool
) -> tuple[BaseModel, Match]:
    """A model from `make` with the file's weights, and how the two were matched."""
    header, tensors = checkpoint.read(path)
    with checkpoint.reading(path):
        old = Description.from_json(header["schema"])
        config = Config(**header["config"])
        state = TrainingState(**json.loads(tensors["other/stats"].numpy().tobytes()))
    with torch.random.fork_rng(devices=[]):
        # What is new starts from the same weights every time.
        torch.default_generator.manual_seed(0)
        model = make(replace(config, bag_pooling={}))
        with checkpoint.reading(path):
            found = match(old, Description.from_json(checkpoint.describe(model)))
        if not found.is_related or (found.verdict and not migrate):
            loader = model.schema.root.table.__module__
            raise _refusal(path, found, loader.rpartition(".")[0])
        with checkpoint.reading(path):
            _forget_excluded_keys(found)
            if config.bag_pooling:
                poolings = _poolings(config, found, model.schema)
                model = make(replace(config, bag_pooling=poolings))
            model.set_state(_carried_over(state, found))
            _fill(model, tensors, found, header["format"])
            if not (found.verdict or additions.renames_values(found)):
                model.decoders = storage.renamed(tensors, _kept_fields(found))
            model.provenance |= header.get("provenance", {})
            if found.changes:
                model.provenance["profile"] = _profile(
                    model.provenance["profile"], found
                )
    if waiting := model.training_state.waiting:
        note(f"note: without effect until trained: {additions.listed(waiting)}")
    return model, found


def _forget_excluded_keys(found: Match) -> None:
    """A bag starts anew, as its scales and vocabularies hold what the key held."""
    bags = [
        found.new.find(each.new.name, each.owners[1]).named[0].steps[0].field
        for each in found.links
        if each.verdict and each.new and not (each.old or each.new.reading)
    ]
    types = [each.child for each in bags]
    for each in types:
        types += {field.child for field in each.fields if field.child} - {*types}
    found.types = {new: old for new, old in found.types.items() if new not in types}
    found.links = [
        (
            replace(each, keeps=False)
            if each.new in bags or each.owners[1] in types
            else each
        )
        for each in found.links
    ]


def _profile(stored: Mapping[str, Any], found: Match) -> dict[str, Any]:
    """In the names of the new schema, for the fields that the model still reads."""

    def paths(old: str) -> list[str]:
        # A group's list of events has no FIELD, and no other name in any schema.
        with suppress(UsageError):
            read = [e.keeps for e in found.follow(old) if e.old and e.old.reading]
            return found.translate(old) if all(read) else []
        return [old]

    return {new: own for old, own in stored.items() for new in paths(old)}


def _refusal(
    path: str | os.PathLike[str], found: Match, package: str
) -> CheckpointError:
    if not found.is_related:
        reason = found.others[0].findings[0]
        return CheckpointError(f"{path}: made for an unrelated root: {reason}")
    changes = sorted(
        (each for each in found.changes if each.verdict), key=lambda c: -c.verdict
    )
    lines = [f"{path}: its predictions would differ, as these have changed:"]
    lines += [f"  {each}" for each in changes[:_MOST_LISTED]]
    if more := changes[_MOST_LISTED:]:
        lines.append(f"  and {len(more)} more")
    if any(each.old and "custom" in str(each.old.reading) for each in found.links):
        lines.append(
            "A custom encoder must be given again: Model.load(path, encoders)."
        )
    then = ", and then train with --init" * (found.verdict is Verdict.RETRAIN)
    lines.append(f"To keep the weights that still apply{then}:")
    source = shlex.quote(os.fspath(path))
    lines.append(f"  python -m {package} migrate -m {source} -o migrated.safetensors")
    return CheckpointError("\n".join(lines))


def _place(type_: DescribedType, field: DescribedField) -> str:
    return f"{type_.table}/{field.label}"


def _kept_fields(found: Match) -> dict[str, str]:
    """For each field that keeps its weights, where they are in the checkpoint."""
    return {
        _place(each.owners[1], each.new): _place(each.owners[0], each.old)
        for each in found.links
        if each.keeps and each.old and each.new
    }


def _poolings(config: Config, found: Match, schema: Schema) -> dict[str, Sequence[str]]:
    """A bag keeps its pooling under any name, and wherever its type is now used."""
    if not found.changes:
        return dict(config.bag_pooling)
    fields = {
        t.stored_name(each): each for t in schema.types.values() for each in t.fields
    }
    poolings = {}
    for text, names in config.bag_pooling.items():
        old = {route.field for route in found.old.find(text).named}
        for link in found.links:
            if link.keeps and link.new and link.old in old:
                bag = fields[_place(link.owners[1], link.new)]
                poolings[schema.path_of(bag)] = names
    return poolings


def _carried_over(old: TrainingState, found: Match) -> TrainingState:
    """The training state, in the new schema's names."""
    kept = _kept_fields(found)
    generations = {
        n: old.generations[o] for n, o in kept.items() if o in old.generations
    }
    waiting = [new for new, earlier in kept.items() if earlier in old.waiting]
    added = [
        _place(type_, each)
        for type_ in found.new.types.values()
        for each in (*type_.fields, *type_.keys)
        if each.reading and _place(type_, each) not in kept
    ]
    generations |= dict.fromkeys(added, 1 + max(old.generations.values(), default=0))

    pair_keys = {}
    for new, earlier in found.types.items():
        key = f"{earlier.table}/{old.pair_keys.get(earlier.table, earlier.pair_key)}"
        label = next(
            (f.label for f in new.fields if kept.get(_place(new, f)) == key), None
        )
        if label != new.pair_key:
            pair_keys[new.table] = label

    columns = [each for each in old.columns if each not in found.new.targets]
    heads = found.targets | {each: each for each in columns}
    table = dict(old.table)
    if table.get("key"):
        key, headings = split_key_option(table["key"])
        if (texts := found.translate(key)) != [key]:
            # The table is as it was, so its column keeps the field's old name.
            table["key"] = f"{texts[0]}={headings[-1]}" if texts else None
    return replace(
        old,
        tasks={new: old.tasks[o] for new, o in heads.items() if o in old.tasks},
        columns=columns,
        decisions={n: old.decisions[o] for n, o in heads.items() if o in old.decisions},
        keys=[new for each in old.keys for new in found.translate(each)],
        left_out={n: r for o, r in old.left_out.items() for n in found.translate(o)},
        entity=old.entity and next(iter(found.translate(old.entity)), None),
        table=table,
        generations=generations,
        waiting=sorted(waiting + added),
        pair_keys=pair_keys,
    )


def _fill(
    model: BaseModel, tensors: dict[str, Tensor], found: Match, format_: int
) -> None:
    columns = {each: each for each in model.training_state.columns}
    now, then = (each.group or each.root for each in (found.new, found.old))
    inputs = {f"{now}/({e})": f"{then}/({e})" for e in model.training_state.inputs}
    sources = {
        "field": _kept_fields(found) | inputs,
        "type": {new.table: old.table for new, old in found.types.items()},
        "target": found.targets | columns,
    }
    renamed = {
        module: (group, source)
        for module, (group, name) in checkpoint.owners(model).items()
        if (source := sources[group.rpartition("/")[2]].get(name)) is not None
    }
    checkpoint.restore(model, tensors, renamed, format_)
    blend.carry_over(model.blend, *sources.values())
    additions.make_room(model, found, checkpoint.owners(model).keys() - renamed)
