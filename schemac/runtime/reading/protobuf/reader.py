"""Protobuf records, from every kind of file and from memory."""

import functools
import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from google.protobuf import json_format
from google.protobuf.message import Message

from ...errors import DataError
from .. import confluent
from ..decoder import Decoder, Segment
from ..files import Source
from ..json_records import json_records
from ..notes import Notes
from ..options import FORMATS
from ..reader import BYTES, B, Pieces, Reader, each_record, whole_file
from ..tombstone import Tombstone
from ..varints import varint
from . import framing
from .detection import detect
from .kafka import Unframer
from .messages import Messages, serialize
from .plan import ProtobufDecoder
from .text_format import from_text


class ProtobufReader(Reader[B]):
    formats = FORMATS["protobuf"]
    suffix = ".pb"

    @functools.cached_property
    def decoder(self) -> Decoder:
        return ProtobufDecoder(self.schema)

    @functools.cached_property
    def messages(self) -> Messages:
        return Messages(self.schema_file, self.schema.root.name)

    def read_file(self, source: Source, notes: Notes) -> Pieces:
        options, limits = notes.options, notes.options.limits
        name = options.format or detect(
            source, self.decoder, limits, lambda head: self._is_text(head, notes)
        )
        if name in ("delimited", "tfrecord"):
            return framing.framed(source, self.decoder, notes, name == "tfrecord")
        if name == "json":
            records = json_records(source, options)
            return each_record(records, lambda r: self._from_dict(r, notes), options)
        if name == "text":
            return each_record(
                whole_file(source, limits), lambda r: self._from_text(r, notes), options
            )
        unframer = self._unframer(notes) if name == "confluent" else None
        return each_record(
            whole_file(source, limits), lambda r: self._bytes(r, unframer), options
        )

    def read_records(self, records: Iterator[Any], notes: Notes) -> Pieces:
        chosen, unframer = notes.options.format, None

        def frame(record: Any) -> Segment:
            nonlocal unframer
            if isinstance(record, BYTES):
                data = bytes(record)
                if not data and chosen == "confluent":
                    raise Tombstone
                # No message starts with a zero, as no field has that number.
                framed = chosen == "confluent" if chosen else confluent.is_framed(data)
                if framed:
                    unframer = unframer or self._unframer(notes)
                return self._bytes(data, unframer if framed else None)
            if isinstance(record, Message):
                return Segment(serialize(record, self.schema.root.name), self.decoder)
            return self._from_dict(record, notes)

        return each_record(zip(itertools.repeat(None), records), frame, notes.options)

    def write(self, records: Iterable[Any], stream: BinaryIO, as_json: bool) -> None:
        for record in records:
            message = self.messages.build(record)
            if as_json:
                plain = json_format.MessageToDict(
                    message,
                    preserving_proto_field_name=True,
                    descriptor_pool=self.messages.pool,
                )
                stream.write(json.dumps(plain).encode() + b"\n")
            else:
                data = message.SerializePartialToString(deterministic=True)
                stream.write(varint(len(data)) + data)

    def _unframer(self, notes: Notes) -> Unframer:
        return Unframer(self.messages.descriptor, notes)

    def _bytes(self, data: bytes, unframer: Unframer | None) -> Segment:
        start = unframer.start_of_message(data) if unframer else 0
        return Segment(data[start:], self.decoder, 1, start)

    def _from_dict(self, record: Any, notes: Notes) -> Segment:
        if record is None and self.schema.root.name != "google.protobuf.Value":
            raise Tombstone
        message = self.messages.build(record, notes)
        return Segment(message.SerializePartialToString(), self.decoder)

    def _from_text(self, data: bytes, notes: Notes) -> Segment:
        return Segment(from_text(data, self.messages, notes), self.decoder)

    def _is_text(self, head: bytes, notes: Notes) -> bool:
        try:
            return bool(self._from_text(head, notes).data)
        except (DataError, RecursionError):
            return False
