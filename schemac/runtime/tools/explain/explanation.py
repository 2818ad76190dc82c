"""The part of an example that keeps its prediction, as plain values and as a tree."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...data.columns import Array, Lists
from ...data.conversions import NO_TIME, instants
from ...data.records import JSON_TYPES, as_value, json_value, python_values, to_records
from ...leaves.time import without_placeholders
from ...nn.heads import Head, Regression
from ...nn.inference import identifiers, values_of
from ...nn.multilabel import MultiLabel
from ...schema.errors import counted
from ...schema.paths import key_field
from ...schema.scalars import as_wrapped
from ...schema.spelling import bracketed
from ...schema.tables import Field, Type
from ..display.text import Node, number
from ..display.values import brief, moment
from .pruning import UNSET, Parts
from .rows_by_path import key_names

_IDENTITY: tuple[str, ...] = ("record", "item")


class _Kept(NamedTuple):
    parent: int
    label: str
    # A scalar's value, in words; None for a record.
    value: str | None


@dataclass(frozen=True)
class Explanation:
    parts: Parts
    kept: Array
    # What the prediction loses without each part; NaN for one that cannot go alone.
    weights: Array
    head: Head
    # The estimates for the whole example, and for the pruned one.
    whole: Array
    pruned: Array
    # The FIELD that the model knows its examples by.
    key: str | None

    @property
    def identity(self) -> dict[str, int]:
        facts = self.parts.example.facts
        return {name: int(facts[name][0]) for name in _IDENTITY if name in facts}

    @property
    def keys(self) -> dict[str, Any]:
        """The key and the cutoff, as `predict` writes them."""
        example = self.parts.example
        sources = identifiers(example, self.key).items()
        columns = {n: json_value(values_of(s, example)) for n, s in sources}
        skipped = (*_IDENTITY, "item_path")
        return {name: own[0] for name, own in columns.items() if name not in skipped}

    @property
    def name(self) -> str:
        name = ", ".join(f"{noun} {number}" for noun, number in self.identity.items())
        name = name.replace("record", "group") if self.parts.forest.is_grouped else name
        keys = ", ".join(f"{field} {brief(key)}" for field, key in self.keys.items())
        return f"{name} ({keys})" if keys else name

    def to_json(self) -> dict[str, Any]:
        parts, paths = self.parts, {0: ""}
        for part, (parent, label, _) in self._kept.items():
            dot = "." * bool(paths[parent] and label and label[0] != "[")
            paths[part] = paths[parent] + dot + label
        kept, unset = self.kept, np.array([UNSET])
        alone = parts.variants(kept, kept[None], unset, None).forest
        (record,) = to_records(alone, finish=_sparse)
        weighed = np.flatnonzero(~np.isnan(self.weights)).tolist()
        return {
            "prediction": self._row(self.whole),
            "pruned_prediction": self._row(self.pruned),
            "pruned": json_value(record),
            "weights": {paths[each]: float(self.weights[each]) for each in weighed},
            "leaves": int(parts.is_leaf.sum()),
            "kept_leaves": int((parts.is_leaf & self.kept).sum()),
        }

    def verdict(self) -> str:
        return f"{self.head.name} = {self._in_words(self.whole)}"

    def summary(self) -> str:
        is_leaf, pruned = self.parts.is_leaf, self._in_words(self.pruned)
        if not (self.kept & self.parts.is_free).any():
            return f"Nothing in it is needed: an empty one gives {pruned}."
        kept, total = int((is_leaf & self.kept).sum()), int(is_leaf.sum())
        share = f"{kept:,} of {counted(total, 'value')}"
        return f"This part alone, {share}, gives {pruned}."

    def tree(self) -> list[Node]:
        """Each node has its value and its weight. An only child joins its holder."""
        nodes = {0: Node("")}
        siblings = np.bincount([e.parent for e in self._kept.values()], minlength=1)
        for part, (parent, label, value) in self._kept.items():
            weight, holder = self.weights[part], nodes[parent]
            cells = [value or "", "" if np.isnan(weight) else self._signed(weight)]
            if parent and siblings[parent] == 1:
                holder.label += "." * bool(label and label[0] != "[") + label
                holder.cells = [cells[0], cells[1] or holder.cells[1]]
                nodes[part] = holder
            else:
                nodes[part] = Node(label or "value", cells)
                holder.children.append(nodes[part])
            if cells[1]:
                nodes[part].size = weight
        return nodes[0].children

    @functools.cached_property
    def _kept(self) -> dict[int, _Kept]:
        """By their numbers, holders first. A key is in its entry's label."""
        parts, found = self.parts, {}
        for field, numbers, is_cells in parts.blocks:
            own = numbers.start + np.flatnonzero(self.kept[numbers])
            type_ = parts.owner(field)
            if not len(own) or parts.is_key(field):
                continue
            name = field.label
            if type_.is_entry or type_.is_boxed:
                name = name.removeprefix("value").lstrip(".")
            marks = [""] * len(own) if is_cells else self._marks(field, own)
            values = self._values(field, parts.sources[own], is_cells)
            for part, mark, value in zip(own.tolist(), marks, values, strict=True):
                found[part] = _Kept(int(parts.parents[part]), name + mark, value)
        return found

    def _marks(self, field: Field, own: Array) -> list[str]:
        """What tells a list's items apart: their keys, or their indices."""
        parts = self.parts
        key = key_field(field.child) if parts.names_entries(field.child) else None
        if key and key.scalar:
            keys = parts.forest.columns[key.index].take(parts.sources[own])
            return list(map(bracketed, key_names(keys, key.scalar)))
        is_listed = parts.is_free[own] & field.repeated
        pairs = zip(parts.indices[own], is_listed, strict=True)
        return [f"[{index}]" if is_item else "" for index, is_item in pairs]

    def _values(self, field: Field, sources: Array, is_cells: bool) -> list[str | None]:
        column, scalar = self.parts.forest.columns[field.index], field.scalar
        if scalar is None:
            return [None] * len(sources)
        if isinstance(column, Lists) and not is_cells:
            column = column.items
        column = column.take(sources)
        scalar = as_wrapped(scalar) if self.parts.is_under_key(field) else scalar
        words = list(map(brief, python_values(column, scalar)))
        if scalar.meaning == "time" and scalar.paired:
            times = without_placeholders(instants(column, scalar, None))
            for index in np.flatnonzero(times != NO_TIME):
                words[index] = moment(times[index])
        pairs = zip(words, column.mask(), strict=True)
        return [word if is_there else "absent" for word, is_there in pairs]

    def _row(self, estimates: Array) -> dict[str, Any]:
        columns = self.head.predictions(estimates[None])
        return {name: values[0] for name, values in columns.items()}

    def _in_words(self, estimates: Array) -> str:
        value = brief(self._row(estimates)[self.head.name])
        if isinstance(self.head, Regression | MultiLabel):
            return value
        chance = estimates[self.head.chosen(estimates[None])[0]]
        return f"{value}, with probability {chance:.2f}"

    def _signed(self, weight: float) -> str:
        if isinstance(self.head, Regression):
            return number(weight) if weight < 0 else f"+{number(weight)}"
        return f"{weight:+.2f}"


def _sparse(type_: Type, row: dict[str, Any]) -> Any:
    """Without Avro's nulls, and Protobuf's empty lists."""
    lists = {f.name for f in type_.fields if f.repeated and f.number}
    lists = set() if type_.name in JSON_TYPES else lists
    unset = {f.union or f.name for f in type_.fields if not f.number}
    kept = {
        n: v
        for n, v in row.items()
        if (v or n not in lists) and (v is not None or n not in unset)
    }
    return as_value(type_, kept)
