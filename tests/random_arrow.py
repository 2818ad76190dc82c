"""Records as Arrow arrays, in layouts that are picked at random."""

import decimal
import io
import itertools
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
from fastavro.io.binary_decoder import BinaryDecoder

from .random_avro import kind_of

PROTOBUF = {
    "INT32": ["int32", "int64"], "INT64": ["int64"], "UINT32": ["uint32", "int64"],
    "UINT64": ["uint64"], "DOUBLE": ["double"], "FLOAT": ["float", "double"], "BOOL": ["bool"],
}  # fmt: skip
AVRO = {
    "int": ["int32", "int64"], "long": ["int64"], "float": ["float", "double"],
    "double": ["double"], "boolean": ["bool"],
}  # fmt: skip
# A type, and its steps in one of the schema's.
TIMES = {
    "date": [(pa.date32(), 1), (pa.date64(), 86_400_000)],
    "time-millis": [(pa.time32("ms"), 1), (pa.time64("ns"), 10**6), (pa.int32(), 1)],
    "time-micros": [(pa.time64("us"), 1), (pa.time64("ns"), 1000)],
    "timestamp-millis": [(pa.timestamp("ms", "UTC"), 1), (pa.timestamp("ns"), 10**6)],
    "local-timestamp-micros": [(pa.timestamp("us"), 1), (pa.timestamp("ns"), 1000)],
    "timestamp-nanos": [(pa.timestamp("ns", "Asia/Tokyo"), 1), (pa.int64(), 1)],
}


def parquet(table, **options):
    stream = io.BytesIO()
    pq.write_table(table, stream, **options)
    return stream.getvalue()


def inferred(records):
    """With the types that pyarrow infers from all the records."""
    return pa.Table.from_struct_array(pa.array(records))


class Layouts:
    """Each method takes a column's values, with None for null."""

    def __init__(self, rng, for_parquet):
        self.rng, self.for_parquet = rng, for_parquet

    def leaves(self, values, *types):
        type_ = self.rng.choice(types)
        # With one more in front, to be sliced off.
        array = pa.array(values[-1:] + values, type_)[len(values[-1:]) :]
        is_text = type_ in ("string", "binary")
        if is_text and not self.for_parquet and self.rng.random() < 0.3:
            return array.dictionary_encode(self.rng.choice(["mask", "encode"]))
        return array

    def strings(self, values, kind):
        views = [] if self.for_parquet else [f"{kind}_view"]
        return self.leaves(values, kind, f"large_{kind}", *views)

    def structs(self, values, columns):
        """`columns` makes the fields. Beneath a null are another row's values."""
        real = [each for each in values if each is not None]
        if not real:
            return pa.nulls(len(values))
        is_junk = not self.for_parquet and len(real) > 8
        padded = [None, *values]
        filled = [v if v is not None else real[0] if is_junk else None for v in padded]
        fields = columns(filled) or {
            "__dummy_field_in_empty_struct": pa.nulls(len(padded))
        }
        mask = pa.array([each is None for each in padded])
        return pa.StructArray.from_arrays(fields.values(), list(fields), mask=mask)[1:]

    def lists(self, values, items, is_map=False):
        real = [each for each in values if each]
        if not real:
            return pa.array(values, pa.list_(pa.null()))
        junk = real[0] if not self.for_parquet and len(real) > 8 else []
        padded = [junk, *values]
        filled = [junk if each is None else each for each in padded]
        offsets = [0, *itertools.accumulate(map(len, filled))]
        flat = items([item for each in filled for item in each])
        mask = pa.array([each is None for each in padded])
        kind = self.rng.randrange(2 if self.for_parquet else 3)
        if is_map and self.rng.random() < 0.5 and not flat.field(0).null_count:
            keys, held = flat.field(0), flat.field(1)
            return pa.MapArray.from_arrays(offsets, keys, held, mask=mask)[1:]
        if kind == 2:
            sizes = list(map(len, filled))
            return pa.ListViewArray.from_arrays(offsets[:-1], sizes, flat, mask=mask)[
                1:
            ]
        return (pa.ListArray, pa.LargeListArray)[kind].from_arrays(
            offsets, flat, mask=mask
        )[1:]

    def maps(self, values, keys, held):
        def entries(pairs):
            parts = keys([k for k, _ in pairs]), held([v for _, v in pairs])
            return pa.StructArray.from_arrays(parts, ["key", "value"])

        return self.lists(values, entries, is_map=True)

    def messages(self, values, descriptor):
        def columns(rows):
            fields = [
                *descriptor.fields,
                *descriptor.file.pool.FindAllExtensions(descriptor),
            ]
            return {
                f"[{f.full_name}]" if f.is_extension else f.name: self._field(
                    [None if row is None else self._get(row, f) for row in rows], f
                )
                for f in fields
            }

        if descriptor.file.name.endswith("wrappers.proto") and self.rng.random() < 0.5:
            return self._items([v and v.value for v in values], descriptor.fields[0])
        return self.structs(values, columns)

    def _get(self, message, field):
        if field.is_extension:
            is_set = not field.has_presence or message.HasExtension(field)
            return message.Extensions[field] if is_set else None
        if field.has_presence:
            return (
                getattr(message, field.name) if message.HasField(field.name) else None
            )
        value = getattr(message, field.name)
        is_default = not value and str(value) != "-0.0"
        return None if is_default and self.rng.random() < 0.5 else value

    def _field(self, values, field):
        if field.message_type and field.message_type.GetOptions().map_entry:
            key, held = field.message_type.fields
            pairs = [None if v is None else list(v.items()) for v in values]
            return self.maps(
                pairs, lambda k: self._items(k, key), lambda v: self._items(v, held)
            )
        if field.is_repeated:
            lists = [None if v is None else list(v) for v in values]
            return self.lists(lists, lambda items: self._items(items, field))
        return self._items(values, field)

    def _items(self, values, field):
        if field.message_type:
            return self.messages(values, field.message_type)
        if field.enum_type and self.rng.random() < 0.5:
            names = {each.number: each.name for each in field.enum_type.values} | {
                None: None
            }
            symbols = [names.get(v, f"UNKNOWN_ENUM_VALUE_E_{v}") for v in values]
            return self.strings(symbols, self.rng.choice(["string", "binary"]))
        if field.cpp_type == field.CPPTYPE_STRING:
            is_text = field.type == field.TYPE_STRING and bytes not in map(type, values)
            return self.strings(values, "string" if is_text else "binary")
        kinds = (
            t
            for name, t in PROTOBUF.items()
            if getattr(field, f"CPPTYPE_{name}") == field.cpp_type
        )
        return self.leaves(values, *next(kinds, ["int32"]))

    def avro(self, values, schema, named):
        """The values are those of `avro_datum`."""
        schema = named.get(schema, schema) if isinstance(schema, str) else schema
        if isinstance(schema, list):
            return self._union(values, schema, named)
        kind = kind_of(schema)
        logical = schema.get("logicalType") if isinstance(schema, dict) else None
        if kind == "record":
            return self.structs(values, lambda rows: {
                f["name"]: self.avro([row and row[f["name"]] for row in rows], f["type"], named)
                for f in schema["fields"]
            })  # fmt: skip
        if kind == "array":
            return self.lists(
                values, lambda items: self.avro(items, schema["items"], named)
            )
        if kind == "map":
            return self.maps(
                values,
                lambda k: self.strings(k, "string"),
                lambda v: self.avro(v, schema["values"], named),
            )
        if logical in TIMES:
            type_, factor = self.rng.choice(TIMES[logical])
            return self.leaves([v and v * factor for v in values], type_)
        if logical == "decimal":
            numbers = [
                v and decimal.Decimal(f"{int.from_bytes(v, signed=True)}e-4")
                for v in values
            ]
            return self.leaves(
                numbers,
                pa.decimal128(30, 4),
                pa.decimal128(38, 9),
                pa.decimal256(60, 4),
            )
        if logical == "uuid" and self.rng.random() < 0.5:
            return self.leaves(
                [v and uuid.UUID(v).bytes for v in values], pa.binary(16)
            )
        if kind == "enum":
            return self.strings(
                [None if v is None else schema["symbols"][v] for v in values], "string"
            )
        if kind in AVRO:
            return self.leaves(values, *AVRO[kind])
        if kind == "null":
            return pa.nulls(len(values))
        return self.strings(values, "string" if kind == "string" else "binary")

    def _union(self, values, schema, named):
        def branch(rows, index):
            held = [row[1] if row and row[0] == index else None for row in rows]
            return self.avro(held, schema[index], named)

        indexes = [i for i, each in enumerate(schema) if each != "null"]
        values = [v if v and v[0] in indexes else None for v in values]
        if len(indexes) < 2:
            return branch(values, indexes[0] if indexes else 0)
        names = [f"member{i}" for i in range(len(indexes))]
        if self.for_parquet or self.rng.random() < 0.5:
            return self.structs(
                values,
                lambda rows: {
                    n: branch(rows, i) for n, i in zip(names, indexes, strict=True)
                },
            )
        padded = [None, *values]
        codes = [indexes.index(v[0]) if v else 0 for v in padded]
        tags = pa.array(codes, pa.int8())
        if self.rng.random() < 0.5:
            return pa.UnionArray.from_sparse(
                tags, [branch(padded, i) for i in indexes], names
            )[1:]
        own = [
            [v for v, c in zip(padded, codes, strict=True) if c == code]
            for code in range(len(names))
        ]
        counters = [itertools.count() for _ in names]
        offsets = pa.array([next(counters[code]) for code in codes], pa.int32())
        return pa.UnionArray.from_dense(
            tags, offsets, list(map(branch, own, indexes)), names
        )[1:]


def avro_datum(payload, schema, named):
    """A record's base values, with (index, value) for a union and pairs for a map."""
    decoder = BinaryDecoder(io.BytesIO(payload))

    def read(schema):
        schema = named.get(schema, schema) if isinstance(schema, str) else schema
        if isinstance(schema, list):
            index = decoder.read_long()
            return index, read(schema[index])
        kind = kind_of(schema)
        if kind == "record":
            return {each["name"]: read(each["type"]) for each in schema["fields"]}
        if kind in ("array", "map"):
            items = []
            while count := decoder.read_long():
                if count < 0:
                    decoder.read_long()
                for _ in range(abs(count)):
                    is_map = kind == "map"
                    items.append(
                        (read("string"), read(schema["values"]))
                        if is_map
                        else read(schema["items"])
                    )
            return items
        if kind == "fixed":
            return decoder.read_fixed(schema["size"])
        return getattr(decoder, f"read_{'utf8' if kind == 'string' else kind}")()

    return read(schema)
