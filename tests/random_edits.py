"""Random schemas that can be written in either language, and random edits to them."""

import itertools
import json
from dataclasses import dataclass, field

# Each scalar in Protobuf and in Avro.
SCALARS = {
    "flag": ("bool", "boolean"),
    "int": ("int32", "int"),
    "long": ("int64", "long"),
    "float": ("float", "float"),
    "double": ("double", "double"),
    "text": ("string", "string"),
    "time": (
        "google.protobuf.Timestamp",
        {"type": "long", "logicalType": "timestamp-millis"},
    ),
}
# The time is later than any that is sampled, so it would become the anchor.
DEFAULTS = {"flag": True, "text": "none", "time": 4 * 10**12}
# These make a type a key with a value.
LOADED_NAMES = ["key", "name", "value"]


@dataclass(eq=False)
class Named:
    name: str
    aliases: list = field(default_factory=list)


@dataclass(eq=False)
class Enum(Named):
    values: list = field(default_factory=list)


@dataclass(eq=False)
class Record(Named):
    fields: list = field(default_factory=list)


@dataclass(eq=False)
class Field(Named):
    # "plain", "optional", "list", "map" or "choice".
    shape: str = "plain"
    # A number and a type for each branch; only a choice has several.
    branches: list = field(default_factory=list)


class Schema:
    def __init__(self, rng, language):
        self.rng, self.is_avro = rng, language == "avro"
        self.counter = itertools.count(1)
        self.records, self.enums, self.used = [], [], set()
        self.root = self.new_record(depth=0)
        for _ in range(3):
            self.add_field()
        self.target = self.new_field(
            self.root, "plain", rng.choice(["flag", self.new_enum()])
        )

    # What can be done to it without changing a prediction.

    def add_field(self):
        self.new_field(self.rng.choice(self.records))

    def add_time(self):
        self.new_field(self.rng.choice(self.records), "plain", "time")

    def close_cycle(self):
        shape = self.rng.choice(["optional", "list", "map"])
        self.new_field(self.records[-1], shape, self.rng.choice(self.records))

    def add_branch(self):
        # In Protobuf, a field can become the first branch of a new oneof.
        shapes = ("choice", "optional", *["plain"] * self.is_avro)
        fields = [f for f in self.inputs() if f.shape in shapes]
        if fields:
            chosen = self.rng.choice(fields)
            chosen.shape = "choice"
            self.new_branch(chosen, depth=2)

    def rename_field(self):
        owner = self.rng.choice([each for each in self.records if each.fields])
        self.rename(self.rng.choice(owner.fields), self.field_name(owner))

    def rename_type(self):
        self.rename(self.rng.choice(self.records + self.enums), self.fresh("T"))

    def reorder_fields(self):
        for each in self.records:
            self.rng.shuffle(each.fields)

    def add_enum_value(self):
        values = self.rng.choice(self.enums).values
        values.insert(self.rng.randint(1, len(values)), next(self.counter))

    def reorder_enum(self):
        # proto3 wants its zero first.
        values, start = self.rng.choice(self.enums).values, int(not self.is_avro)
        values[start:] = values[start:][::-1]

    def widen(self):
        wider = {"int": "long"}
        if self.is_avro:
            wider = {"int": self.rng.choice(["long", "double"]), "float": "double"}
        for each in self.inputs():
            (number, kind), *others = each.branches
            if kind in wider and not others:
                each.branches = [(number, wider[kind])]

    COMPATIBLE = (
        *(add_field, add_field, add_time, close_cycle, add_branch, rename_field),
        *(rename_type, reorder_fields, add_enum_value, reorder_enum, widen),
    )

    # What cannot.

    def remove_field(self):
        self.root.fields.remove(self.rng.choice(self.inputs(self.root)))

    def change_type(self):
        chosen = self.rng.choice(self.inputs(self.root))
        number, kind = chosen.branches[0]
        chosen.shape, chosen.branches = "list", [
            (number, "flag" if kind == "text" else "text")
        ]

    BREAKING = (remove_field, change_type)

    def inputs(self, *owners):
        fields = [f for each in owners or self.records for f in each.fields]
        return [each for each in fields if each is not self.target]

    def fresh(self, prefix):
        return f"{prefix}{next(self.counter)}"

    def field_name(self, owner):
        name = self.rng.choice(LOADED_NAMES)
        if (owner, name) in self.used or self.rng.random() < 0.5:
            return self.fresh("f")
        self.used.add((owner, name))
        return name

    def rename(self, named, name):
        named.aliases.append(named.name)
        named.name = name

    def new_enum(self):
        self.enums.append(
            Enum(self.fresh("E"), values=[0, *itertools.islice(self.counter, 2)])
        )
        return self.enums[-1]

    def new_record(self, depth):
        made = Record(self.fresh("T"))
        self.records.append(made)
        for _ in range(self.rng.randint(2, 4 - depth // 2)):
            self.new_field(made, depth=depth)
        return made

    def new_field(self, owner, shape=None, kind=None, depth=1):
        shape = shape or self.rng.choice(
            ["plain", "plain", "optional", "list", "map", "choice"]
        )
        made = Field(self.field_name(owner), shape=shape)
        if kind:
            made.branches.append((next(self.counter), kind))
        while len(made.branches) < 1 + (shape == "choice"):
            self.new_branch(made, depth)
        owner.fields.insert(self.rng.randint(0, len(owner.fields)), made)
        return made

    def new_branch(self, owner, depth):
        taken = {kind for _, kind in owner.branches}
        # An Avro union cannot have two longs.
        taken |= {"long", "time"} if taken & {"long", "time"} else set()
        sort = self.rng.choice(["scalar", "scalar", "enum", "record", "known"])
        known = [each for each in self.records if each not in taken]
        scalars = [each for each in SCALARS if each not in taken]
        if sort == "record" and depth < 2:
            kind = self.new_record(depth + 1)
        elif sort == "known" and known and owner.shape != "plain":
            kind = self.rng.choice(known)
        else:
            kind = (
                self.rng.choice(scalars)
                if sort != "enum" and scalars
                else self.new_enum()
            )
        owner.branches.append((next(self.counter), kind))

    def options(self):
        return ["--root", self.root.name, "--target", self.target.name]

    def text(self):
        return json.dumps(self.avro(self.root, set())) if self.is_avro else self.proto()

    def proto(self):
        lines = ['syntax = "proto3"; import "google/protobuf/timestamp.proto";']
        for each in self.enums:
            prefix = [*each.aliases, each.name][0]
            values = " ".join(f"{prefix}_{value} = {value};" for value in each.values)
            lines.append(f"enum {each.name} {{ {values} }}")
        for each in self.records:
            lines += [
                f"message {each.name} {{",
                *map(self.proto_field, each.fields),
                "}",
            ]
        return "\n".join(lines)

    def proto_field(self, field):
        names = [
            (n, SCALARS[k][0] if k in SCALARS else k.name) for n, k in field.branches
        ]
        if field.shape == "choice":
            body = " ".join(f"{k} {field.name}_at{n} = {n};" for n, k in names)
            return f"oneof {field.name} {{ {body} }}"
        ((number, kind),) = names
        form = {"plain": "{}", "optional": "optional {}", "list": "repeated {}"}
        return f"{form.get(field.shape, 'map<string, {}>').format(kind)} {field.name} = {number};"

    def avro(self, kind, defined):
        if kind in SCALARS or kind in defined:
            return SCALARS[kind][1] if kind in SCALARS else kind.name
        defined.add(kind)
        named = {"name": kind.name, "aliases": kind.aliases}
        if isinstance(kind, Enum):
            return named | {"type": "enum", "symbols": [f"V{n}" for n in kind.values]}
        fields = [self.avro_field(each, defined) for each in kind.fields]
        return named | {"type": "record", "fields": fields}

    def avro_field(self, field, defined):
        types = [self.avro(kind, defined) for _, kind in field.branches]
        kind = field.branches[0][1]
        made = {
            "list": {"type": {"type": "array", "items": types[0]}, "default": []},
            "map": {"type": {"type": "map", "values": types[0]}, "default": {}},
            "plain": {"type": types[0]}
            | ({"default": DEFAULTS.get(kind, 7)} if kind in SCALARS else {}),
        }.get(field.shape, {"type": ["null", *types], "default": None})
        return {"name": field.name, "aliases": field.aliases} | made
