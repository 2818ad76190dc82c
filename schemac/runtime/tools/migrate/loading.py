"""Saving a model, and loading one whose schema may have changed since."""

import os
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor, nn

from .. import remarks
from ..arrays import Array
from ..config import Config
from ..errors import CheckpointError, note
from ..examples.labels import split_key_option
from ..schema import Schema
from ..settled import Settled
from . import additions, file
from .describing import Parts, describe, owners, stored_names
from .description import DescribedField, DescribedType, Description
from .matching import Match, Verdict, match
from .provenance import Provenance

_MOST_LISTED = 10


class Storable(Protocol):
    config: Config
    _settled: Settled
    _provenance: Provenance

    def _parts(self) -> Parts: ...
    def adopt(self, stats: Array) -> None: ...
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state_dict: Mapping[str, Any]) -> object: ...


M = TypeVar("M", bound=Storable)


def save(
    path: str | os.PathLike[str],
    model: Storable,
    more_header: Mapping[str, Any] | None = None,
    more_tensors: Mapping[str, Tensor] | None = None,
) -> None:
    """Loading ignores whatever more there is."""
    parts = model._parts()
    prefixes = {module: "/".join(name) for module, name in owners(parts).items()}
    names = stored_names(parts, prefixes)
    tensors = {str(names[key]): value for key, value in model.state_dict().items()}
    header = {
        "config": asdict(model.config),
        "schema": describe(parts).to_json(),
        "provenance": model._provenance.to_json(),
    }
    file.write(
        path, header | {**(more_header or {})}, tensors | {**(more_tensors or {})}
    )


def load(
    path: str | os.PathLike[str], make: Callable[[Config], M], migrate: bool
) -> tuple[M, Match]:
    """A model from `make` with the file's weights, and how the two were matched."""
    header, tensors = file.read(path)
    with _reading(path):
        old = Description.from_json(header["schema"])
        config = Config(**header["config"])
        settled = Settled.of(tensors["other/stats"].numpy())
    with torch.random.fork_rng(devices=[]):
        # What is new starts from the same weights every time.
        torch.default_generator.manual_seed(0)
        model = make(replace(config, bag_pooling={}))
        with _reading(path):
            found = match(old, describe(model._parts()))
        if not found.is_related or (found.verdict and not migrate):
            loader = model._parts().schema.root.table.__module__
            raise _refusal(path, found, loader.rpartition(".")[0])
        with _reading(path):
            if config.bag_pooling:
                poolings = _poolings(config, found, model._parts().schema)
                model = make(replace(config, bag_pooling=poolings))
            model.adopt(_carried_over(settled, found).stored())
            _fill(model, tensors, found)
            stored = header.get("provenance", {})
            model._provenance = Provenance.from_json(stored, found)
    if waiting := model._settled.waiting:
        note(f"note: without effect until trained: {additions.listed(waiting)}")
    return model, found


@contextmanager
def _reading(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, RuntimeError, AttributeError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise CheckpointError(f"{path}: the checkpoint is damaged ({reason})") from None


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
        t.place_of(each): each for t in schema.types.values() for each in t.fields
    }
    poolings = {}
    for text, names in config.bag_pooling.items():
        old = {route.field for route in found.old.find(text).named}
        for link in found.links:
            if link.keeps and link.new and link.old in old:
                bag = fields[_place(link.owners[1], link.new)]
                poolings[remarks.place_of(bag, schema)] = names
    return poolings


def _carried_over(old: Settled, found: Match) -> Settled:
    """What was settled, in the new schema's names."""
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
        keys=[new for each in old.keys for new in found.translate(each)],
        table=table,
        generations=generations,
        waiting=sorted(waiting + added),
        pair_keys=pair_keys,
    )


def _fill(model: Storable, tensors: Mapping[str, Tensor], found: Match) -> None:
    parts = model._parts()
    sources = {
        "field": _kept_fields(found),
        "type": {new.table: old.table for new, old in found.types.items()},
        "target": found.targets | {each: each for each in model._settled.columns},
    }
    prefixes: dict[nn.Module, str | None] = {}
    for module, (group, name) in owners(parts).items():
        source = sources[group.rpartition("/")[2]].get(name)
        prefixes[module] = None if source is None else f"{group}/{source}"
    state = model.state_dict()
    for key, stored in stored_names(parts, prefixes).items():
        # The model's own statistics name fields, and have been carried over.
        if stored is not None and key != "stats":
            state[key] = tensors[stored]
    model.load_state_dict(state)
    additions.make_room(parts, found, {m for m in prefixes if prefixes[m] is None})
