"""Protobuf records, from every kind of file and from memory."""

import copy
import functools
import itertools
import re
from collections.abc import Iterable
from typing import Any, BinaryIO

from google.protobuf import text_format
from google.protobuf.message import Message

from ...data.records import JSON_TYPES
from ...imports import need
from ...schema.errors import DataError
from ..decoder import Decoder, Framer, Pieces, Segment, Tombstone, each_record
from ..dicts import partitions, unwrapped
from ..files import Records, Source
from ..notes import Notes
from ..options import ReadOptions
from ..reader import BYTES, B, Reader
from ..text import DAMAGE, NOT_TEXT, JsonFile, decode_text
from ..varints import varint
from . import FORMATS, messages
from .decoder import ProtobufDecoder
from .detection import detect
from .framing import Frames
from .kafka import Names, message_start

_TRIAL_RECORDS = 1000
# In the text format. Strings and comments are matched only to be passed over.
_TOKENS = re.compile(
    r""""(?:\\.|[^"\\\n])*+"|'(?:\\.|[^'\\\n])*+'|#.*|(\w++)(\s*+[:{<])?|[{}<>]"""
)


class ProtobufReader(Reader[B]):
    formats, suffix = FORMATS, ".pb"

    @functools.cached_property
    def decoder(self) -> ProtobufDecoder:
        return ProtobufDecoder(self.schema)

    @functools.cached_property
    def _lenient(self) -> ProtobufDecoder:
        decoder = copy.copy(self.decoder)
        decoder.strict = False
        return decoder

    def _decoder_for(self, notes: Notes) -> Decoder:
        return self._lenient if notes.options.allow_unknown_fields else self.decoder

    @functools.cached_property
    def message(self) -> Any:
        return messages.message_class(self.schema_file, self.schema.root.name)

    @functools.cached_property
    def _for_dicts(self) -> tuple[Any, ProtobufDecoder]:
        """A class and a decoder that tell a label of zero from none."""
        if not (labels := [each for each in self.schema.fields if each.is_label]):
            return self.message, self.decoder
        message = messages.message_class(
            self.schema_file, self.schema.root.name, labels
        )
        return message, ProtobufDecoder(self.schema, labels)

    def read_file(self, source: Source, notes: Notes) -> Pieces:
        options, limits = notes.options, notes.options.limits
        name = options.format or detect(source, self._lenient, limits)
        if name in ("delimited", "tfrecord"):
            frames = Frames(self._decoder_for(notes), limits, name == "tfrecord")
            return frames.read(source, notes)
        if name == "json":
            return self.read_records(JsonFile(source, options).records(), notes)
        whole = [(None, source.whole(limits))]
        return each_record(whole, self._framer(name, notes), limits)

    def read_records(self, records: Records, notes: Notes) -> Pieces:
        head = list(itertools.islice(records := iter(records), _TRIAL_RECORDS))

        @functools.cache
        def omitted(owner: str) -> list[str]:
            fields, root = self.schema.fields, self.message.DESCRIPTOR
            own = [f.name for f in fields if f.is_label and f.owner == owner]
            spelled = (messages.spells_defaults(root, each) for _, each in head)
            return [] if own and any(spelled) else own

        notes.omitted, frame = omitted, self._framer(notes.options.format, notes)
        return each_record(itertools.chain(head, records), frame, notes.options.limits)

    def write(self, records: Iterable[Any], stream: BinaryIO, as_json: bool) -> None:
        notes = Notes("", "", ReadOptions())
        for message in (messages.build(self.message(), r, notes, {}) for r in records):
            if as_json:
                stream.write(need("tools.sample.protobuf").json_line(message))
            else:
                data = message.SerializePartialToString(deterministic=True)
                stream.write(varint(len(data)) + data)

    def _framer(self, name: str | None, notes: Notes) -> Framer:
        """What turns one record of any form into its bytes."""
        root, decoder = self.schema.root, self._decoder_for(notes)
        is_kafka, in_path = "confluent" in (name or ""), partitions(notes.source, root)
        files: dict[Any, Names] = {}

        def frame(record: Any) -> Segment:
            if isinstance(record, BYTES) and name != "text":
                data, start = bytes(record), 0
                if not data and is_kafka:
                    raise Tombstone("tombstone")
                # No message starts with a byte below 8, as no field has the number 0.
                if is_kafka or (not name and b"" < data[:1] < b"\4" and len(data) > 4):
                    start = message_start(data, self.message.DESCRIPTOR, notes, files)
                return Segment(data[start:], decoder, 1, start)
            record = record if root.name in JSON_TYPES else unwrapped(record, root)
            if record is None and root.name != "google.protobuf.Value":
                raise Tombstone("tombstone")
            if isinstance(record, BYTES):
                record = self._from_text(bytes(record), notes)
            elif not isinstance(record, Message):
                new, own = self._for_dicts
                message = messages.build(new(), record, notes, in_path)
                return Segment(message.SerializePartialToString(), own)
            return Segment(messages.serialize(record, root.name), decoder)

        return frame

    def _from_text(self, data: bytes, notes: Notes) -> Any:
        text, root, depth, seen = decode_text(data), self.message.DESCRIPTOR, 0, set()
        if DAMAGE in text:
            raise DataError(NOT_TEXT, line=1 + text.partition(DAMAGE)[0].count("\n"))
        # A single field at the top that is set again shows a second message.
        # protobuf's parser misses this after a zero, and after any other error.
        for token in _TOKENS.finditer(text):
            field = root.fields_by_name.get(token[1] or "")
            if field and token[2] and not depth and not field.is_repeated:
                oneof = field.containing_oneof
                name = oneof.name if oneof and len(oneof.fields) > 1 else field.name
                if name in seen:
                    reason = f"'{name}' is set a second time, but a file in the text "
                    reason += "format holds one message; for several, use JSON Lines"
                    line = 1 + text.count("\n", 0, token.start())
                    # Naming the source keeps it from being skipped as one record.
                    raise DataError(reason, notes.source, line=line)
                seen.add(name)
            if not token[0].startswith("#"):
                depth += token[0].endswith(("{", "<")) - token[0].endswith(("}", ">"))
        message, lax = self.message(), notes.options.allow_unknown_fields
        try:
            return text_format.Parse(text, message, lax, False, root.file.pool, lax)
        except text_format.ParseError as error:
            reason = f"not valid in Protobuf's text format: {str(error)[:300]}"
            raise DataError(reason, line=error.GetLine()) from None
