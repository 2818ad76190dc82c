"""What stands in for values that a table does not have."""

import copy

from ...avro_schema import AvroType
from ...forest import Forest
from ...schema import Field, Type
from ..avro.plan import AvroDecoder
from ..dealer import Lot
from ..decoder import Decoder, Segment, chunk_of
from ..options import Limits


class Defaults:
    def __init__(self, decoder: Decoder, avro: AvroType | None) -> None:
        # Every column, with no rows.
        self.empty = decoder.empty()
        self.is_avro = avro is not None
        self._named: dict[str, AvroType] = {}
        waiting = [avro] if avro else []
        while waiting:
            type_ = waiting.pop()
            if type_.name not in self._named:
                waiting += [*type_.parts, *(each.type for each in type_.fields)]
            if type_.name:
                self._named[type_.name] = type_
        # For each Avro enum that has one, the value that an unknown symbol reads as.
        self.fallbacks = {
            name: type_.symbols.index(type_.source["default"])
            for name, type_ in self._named.items()
            if type_.source.get("default") in type_.symbols
        }
        self._records: dict[Type, Forest] = {}

    def record_with(self, type_: Type, field: Field) -> Forest | None:
        """A record in which the field has its Avro default, if it declares one."""
        record, name = self._named.get(type_.name), field.union or field.name
        if not record or not any(
            each.name == name and "default" in each.source for each in record.fields
        ):
            return None
        if type_ not in self._records:
            # What the kernel reads from a writer that has none of the fields.
            schema = copy.copy(self.empty.schema)
            schema.root = type_
            decoder = AvroDecoder(schema, AvroType("record", record.name), record)
            chunk = chunk_of([Segment(b"", decoder)])
            tape = decoder.run(chunk, Limits(), dealer=decoder.dealer).tape
            if tape is None:
                return None
            self._records[type_] = Lot(tape).forest()
        return self._records[type_]
