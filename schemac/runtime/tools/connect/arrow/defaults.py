"""What stands in for values that an Arrow table does not have."""

import functools
from types import SimpleNamespace
from typing import Any

from ....data.forest import Forest
from ....formats.decoder import Chunk, Segment
from ....formats.reader import Reader
from ....schema.avro import AvroType
from ....schema.tables import Field, Type


class Defaults:
    """A missing value is zero or empty in Protobuf, and may have a default in Avro."""

    def __init__(self, reader: Reader[Any]) -> None:
        empty = reader.decoder.forest_of()
        assert empty is not None
        # Every column, with no rows.
        self.empty, self._decoder_class = empty, type(reader.decoder)
        root: AvroType | None = getattr(reader, "type", None)
        self.is_avro = root is not None
        self._named: dict[str, AvroType] = {}
        waiting = [root] if root else []
        while waiting:
            type_ = waiting.pop()
            if type_.name not in self._named:
                waiting += [*type_.parts, *(each.type for each in type_.fields)]
            if type_.name:
                self._named[type_.name] = type_
        # For each enum that has one, the value that an unknown symbol reads as.
        self.fallbacks = {
            name: type_.symbols.index(type_.source["default"])
            for name, type_ in self._named.items()
            if type_.source.get("default") in type_.symbols
        }
        self._records: dict[Type, Forest | None] = {}

    def record_with(self, type_: Type, field: Field) -> Forest | None:
        """A record in which the field has its default, if it declares one."""
        record, name = self._named.get(type_.name), field.union or field.name
        if not record or not any(
            each.name == name and "default" in each.source for each in record.fields
        ):
            return None
        if type_ not in self._records:
            # What the kernel reads from a writer that has none of the fields.
            schema = SimpleNamespace(**vars(self.empty.schema) | {"root": type_})
            make: Any = self._decoder_class
            decoder = make(schema, AvroType("record", record.name), record)
            self._records[type_] = decoder.forest_of(Chunk.of([Segment(b"", decoder)]))
        return self._records[type_]


defaults_of = functools.cache(Defaults)
