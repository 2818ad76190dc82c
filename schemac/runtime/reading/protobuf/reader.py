"""Protobuf records, from every kind of file and from memory."""

import functools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from google.protobuf import json_format, text_format
from google.protobuf.message import Message

from ...errors import DataError, shown
from ...records import JSON_TYPES
from .. import confluent, text
from ..decoder import Decoder, Segment
from ..files import Source
from ..notes import Notes
from ..reader import BYTES, B, Pieces, Reader, each_record, whole_file
from ..varints import varint
from . import framing
from .kafka import Unframer
from .messages import Messages, serialize
from .plan import ProtobufDecoder

_JSON_START = re.compile(r"\{|\[\s*([{\]]|$)|$")


class ProtobufReader(Reader[B]):
    formats = ("delimited", "single", "tfrecord", "confluent", "json", "text")
    suffix = ".pb"

    @functools.cached_property
    def decoder(self) -> Decoder:
        return ProtobufDecoder(self.schema)

    @functools.cached_property
    def messages(self) -> Messages:
        return Messages(self.schema_file, self.schema.root.name)

    def read_file(self, source: Source, notes: Notes) -> Pieces:
        options, limits = notes.options, notes.options.limits
        name = options.format or self._detect(source, notes)
        if name in ("delimited", "tfrecord"):
            return framing.framed(source, self.decoder, limits, name == "tfrecord")
        if name == "json":
            records = text.json_records(source, limits)
            return each_record(records, lambda r: self._from_dict(r, notes), options)
        if name == "text":
            return each_record(whole_file(source, limits), self._from_text, options)
        unframer = self._unframer(notes) if name == "confluent" else None
        return each_record(
            whole_file(source, limits), lambda r: self._bytes(r, unframer), options
        )

    def read_records(self, records: Iterator[Any], notes: Notes) -> Pieces:
        unframer = functools.cache(lambda: self._unframer(notes))
        chosen = notes.options.format

        def frame(record: Any) -> Segment:
            if isinstance(record, BYTES):
                data = bytes(record)
                # No message starts with a zero, as no field has that number.
                framed = chosen == "confluent" if chosen else confluent.is_framed(data)
                return self._bytes(data, unframer() if framed else None)
            if isinstance(record, Message):
                return Segment(serialize(record, self.schema.root.name), self.decoder)
            return self._from_dict(record, notes)

        return each_record(((None, each) for each in records), frame, notes.options)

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
        return Segment(data[start:], self.decoder, offset=start)

    def _from_dict(self, record: Any, notes: Notes) -> Segment:
        if record is None and self.schema.root.name not in JSON_TYPES:
            raise DataError(f"expected a {self.schema.root.name}, got {shown(record)}")
        message = self.messages.build(record, notes)
        return Segment(message.SerializePartialToString(), self.decoder)

    def _from_text(self, data: bytes) -> Segment:
        message, content = self.messages.root(), text.decode_text(data)
        try:
            text_format.Merge(content, message, descriptor_pool=self.messages.pool)
        except text_format.ParseError as error:
            reason = f"not valid in Protobuf's text format: {str(error)[:300]}"
            raise DataError(reason, line=error.GetLine()) from None
        return Segment(message.SerializePartialToString(), self.decoder)

    def _detect(self, source: Source, notes: Notes) -> str:
        head, limits = source.peek(1 << 16), notes.options.limits
        if not head:
            return "delimited"
        if framing.is_tfrecord(head):
            return "tfrecord"
        if head.startswith(b"Obj\x01"):
            raise DataError("this is an Avro file, and the package reads Protobuf")
        if framing.has_fixed_prefixes(head):
            raise DataError(
                "the records seem to have four-byte lengths, as in gRPC; split them "
                "and pass their bytes, or give --format if this is a coincidence"
            )

        # Short binary messages can consist of printable characters.
        opening = text.opening_text(source)
        is_json = opening is not None and _JSON_START.match(opening)
        if is_json and len(head) >= 4096:
            return "json"
        best, *others = framing.binary_trials(source, self.decoder, limits)
        if opening is not None and not (best.parses and best.known > best.unknown):
            return "json" if is_json else "text"

        rivals = [each.format for each in others if _is_rival(each, best)]
        if is_json and _is_json(head):
            rivals.append("json")
        elif opening is not None and self._is_text_format(head):
            rivals.append("text")
        if rivals:
            raise DataError(
                f"the file reads both as '{best.format}' and as '{rivals[0]}'; "
                "say which with --format (format=...)"
            )
        return best.format

    def _is_text_format(self, head: bytes) -> bool:
        try:
            return bool(self._from_text(head).data)
        except DataError:
            return False


def _is_rival(other: framing.Trial, best: framing.Trial) -> bool:
    if other.clean:
        return True
    close = other.known >= other.unknown and 2 * other.known > best.known
    return other.parses and best.parses and not best.clean and close


def _is_json(head: bytes) -> bool:
    try:
        json.loads(head)
    except (ValueError, RecursionError):
        return False
    return True
