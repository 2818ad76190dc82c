"""What a checkpoint records of its schema and options.

The compiler writes it as a package's `description.json`, and a checkpoint repeats that.
`Model.load` and `schemac diff` match two of them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from .paths import Path, is_pair, key_field, resolve, short_name
from .scalars import Enumeration, Scalar
from .tables import Field


@dataclass(eq=False, kw_only=True)
class DescribedField(Field):
    """For a key that is read on its own, `name` is its path."""

    child: Any = None
    # How the network reads it, such as "bag of number"; None if it does not.
    reading: str | None = None
    # Avro's earlier names for the named type that it holds.
    type_aliases: Sequence[str] = ()

    @property
    def type_text(self) -> str:
        scalar = self.scalar
        text = short_name(
            self.child.name if self.child else scalar.name if scalar else ""
        )
        if self.shape == "map" and self.child:
            return f"map<{', '.join(each.type_text for each in self.child.fields)}>"
        if scalar and scalar.precision:
            text += f"({scalar.precision}, {scalar.scale})"
        elif scalar and text == "fixed":
            text += f"({scalar.size})"
        elif scalar and scalar.wrapped:
            text = f"wrapped {text}"
        return f"list of {text}" if self.repeated else text


@dataclass(eq=False)
class DescribedType:
    # Its class in the loader. A type with options of its own in some place has several.
    table: str
    name: str
    form: str = "record"
    fields: list[DescribedField] = field(default_factory=list)
    # The keys that leave their bags, whether to be read on their own or not at all.
    keys: list[DescribedField] = field(default_factory=list)

    @property
    def is_entry(self) -> bool:
        return self.form == "entry"

    @property
    def is_boxed(self) -> bool:
        return self.form == "boxed"

    @property
    def pair_key(self) -> str | None:
        """The field that is the context of the others, going by their names."""
        key = key_field(self) if is_pair(self) else None
        return key.label if key and key.reading else None


@dataclass(frozen=True)
class DescribedTarget:
    task: str
    field: str
    # For a derived target, what follows the field in its test.
    test: str | None = None


@dataclass(frozen=True)
class Description:
    types: Mapping[str, DescribedType]
    # The table of one record, and with `--group-by`, that of one group.
    root: str
    group: str | None
    targets: Mapping[str, DescribedTarget]
    # The FIELD of each of `--each`, `--group-by` and `--time` that is given.
    examples: Mapping[str, str]

    def find(
        self, text: str, within: DescribedType | None = None
    ) -> Path[DescribedField]:
        root, each = self.types[self.root], self.examples.get("--each")
        item = None if each is None else resolve(each, root).named[0]
        return resolve(text, root, list(self.types.values()), item, within)

    def to_json(self) -> dict[str, Any]:
        enums: dict[str, Any] = {}

        def field_json(described: DescribedField) -> dict[str, Any]:
            data, scalar = _given(described), described.scalar
            if isinstance(scalar, Enumeration):
                # Joined tables may each have their own of one name.
                name, own = scalar.name, _given(data.pop("scalar"))
                while enums.setdefault(name, own) != own:
                    name += "'"
                data["enum"] = name
            elif scalar:
                data["scalar"] = _given(scalar)
            return data | ({"child": described.child.table} if described.child else {})

        types = {
            table: {
                "name": type_.name,
                "form": type_.form,
                "fields": list(map(field_json, type_.fields)),
                "keys": list(map(field_json, type_.keys)),
            }
            for table, type_ in self.types.items()
        }
        targets = {name: _given(each) for name, each in self.targets.items()}
        return _given(self) | {"types": types, "enums": enums, "targets": targets}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Description:
        types = {
            table: DescribedType(table, each["name"], each["form"])
            for table, each in data["types"].items()
        }
        enums = {
            name: Enumeration(
                **each | {"symbols": tuple(map(tuple, each.get("symbols", ())))}
            )
            for name, each in data["enums"].items()
        }

        def field_of(stored: Mapping[str, Any]) -> DescribedField:
            given = dict(stored)
            if "enum" in given:
                given["scalar"] = enums[given.pop("enum")]
            elif "scalar" in given:
                given["scalar"] = Scalar(**given["scalar"])
            if "child" in given:
                given["child"] = types[given["child"]]
            return DescribedField(**given)

        for table, each in data["types"].items():
            types[table].fields = list(map(field_of, each["fields"]))
            types[table].keys = list(map(field_of, each["keys"]))
        targets = {k: DescribedTarget(**each) for k, each in data["targets"].items()}
        return cls(types, data["root"], data["group"], targets, data["examples"])


def _given(instance: Any) -> dict[str, Any]:
    """The members of a dataclass that do not have their defaults."""
    return {
        each.name: value
        for each in fields(instance)
        if (value := getattr(instance, each.name)) != each.default
    }
