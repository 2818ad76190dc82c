"""An Avro schema's defaults, for values that a table does not have."""

import copy

from ...avro_schema import AvroType
from ...forest import Forest
from ...schema import Field, Type
from ..dealer import Lot
from ..decoder import Decoder, Segment, chunk_of
from ..defaults import Defaults
from ..options import Limits
from .plan import AvroDecoder


class AvroDefaults(Defaults):
    is_avro = True

    def __init__(self, decoder: Decoder, root: AvroType) -> None:
        super().__init__(decoder)
        self._named: dict[str, AvroType] = {}
        waiting = [root]
        while waiting:
            type_ = waiting.pop()
            if type_.name not in self._named:
                waiting += [*type_.parts, *(each.type for each in type_.fields)]
            if type_.name:
                self._named[type_.name] = type_
        self.fallbacks = {
            name: type_.symbols.index(type_.source["default"])
            for name, type_ in self._named.items()
            if type_.source.get("default") in type_.symbols
        }
        self._records: dict[Type, Forest] = {}

    def record_with(self, type_: Type, field: Field) -> Forest | None:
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
