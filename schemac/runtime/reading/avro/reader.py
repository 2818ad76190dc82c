"""Avro records, from every kind of file and from memory."""

import functools
import hashlib
import io
import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO

import fastavro
from fastavro.schema import fingerprint, to_parsing_canonical_form

from ...avro_schema import AvroType, SchemaError, dump, parse
from ...errors import DataError
from .. import confluent, text
from ..decoder import Segment, chunk_of, pack
from ..files import Source
from ..notes import Notes
from ..reader import BYTES, B, Pieces, Reader, each_record, whole_file
from .container import CODECS, Container
from .encoder import Encoder
from .header import MAGIC, read_header
from .plan import AvroDecoder

_SINGLE_OBJECT = b"\xc3\x01"
_SINGLE_OBJECT_HEADER = 10
_TRIAL_RECORDS = 16


class AvroReader(Reader[B]):
    formats = ("container", "single-object", "confluent", "raw", "json")
    suffix = ".avro"

    @functools.cached_property
    def type(self) -> AvroType:
        return parse(json.loads(self.schema_file.read_bytes()))

    @functools.cached_property
    def decoder(self) -> AvroDecoder:
        return AvroDecoder(self.schema, self.type, self.type)

    @functools.cached_property
    def _dict_decoder(self) -> AvroDecoder:
        return AvroDecoder(self.schema, self.type, self.type, flagged=True)

    @functools.cached_property
    def _fingerprint(self) -> bytes:
        canonical = to_parsing_canonical_form(dump(self.type, defaults=False))
        return bytes.fromhex(fingerprint(canonical, "CRC-64-AVRO"))

    @functools.cached_property
    def _resolved(self) -> Callable[[str | bytes], AvroDecoder]:
        """A writer's decoder. Files of one data set mostly share their schema."""

        @functools.lru_cache(maxsize=256)
        def resolve(schema: str | bytes) -> AvroDecoder:
            try:
                return AvroDecoder(self.schema, parse(json.loads(schema)), self.type)
            except (ValueError, SchemaError, RecursionError) as error:
                raise DataError(f"the writer's schema is invalid: {error}") from None

        return resolve

    def read_file(self, source: Source, notes: Notes) -> Pieces:
        options, limits = notes.options, notes.options.limits
        name = options.format or self._detect(source, notes)
        if name == "json":
            records = text.json_records(source, limits, self.type.kind == "array")
            return each_record(records, lambda r: self._from_dict(r, notes), options)
        if name != "container":
            return each_record(
                whole_file(source, limits), self._framer(name, notes), options
            )

        header = read_header(source.peek)
        if header.codec not in CODECS:
            known = ", ".join(CODECS)
            raise DataError(f"unknown codec {header.codec!r}; the codecs are {known}")
        source.skip(header.size)
        decoder = self._decoder_for(header.schema, notes)
        return pack(Container(source, header, decoder, limits).blocks())

    def read_records(self, records: Iterator[Any], notes: Notes) -> Pieces:
        head = list(itertools.islice(records, _TRIAL_RECORDS))
        samples = [bytes(each) for each in head if isinstance(each, BYTES)]
        name = notes.options.format or self._detect_framing(samples, notes) or "raw"
        framer = self._framer(name, notes)

        def frame(record: Any) -> Segment:
            if isinstance(record, BYTES):
                return framer(bytes(record))
            return self._from_dict(record, notes)

        numbered = ((None, each) for each in itertools.chain(head, records))
        return each_record(numbered, frame, notes.options)

    def write(self, records: Iterable[Any], stream: BinaryIO, as_json: bool) -> None:
        schema = fastavro.parse_schema(dump(self.type, defaults=False))
        if as_json:
            lines = io.StringIO()
            fastavro.json_writer(lines, schema, records)
            stream.write(lines.getvalue().encode() + b"\n")
        else:
            # A fixed marker makes the same records give the same file.
            marker = hashlib.sha256(self._fingerprint).digest()[:16]
            fastavro.writer(stream, schema, records, sync_marker=marker)

    def _decoder_for(self, schema: Any, notes: Notes) -> AvroDecoder:
        is_text = isinstance(schema, str | bytes)
        decoder = self._resolved(schema if is_text else json.dumps(schema))
        for warning in decoder.warnings:
            notes.warn(warning)
        return decoder

    def _framer(self, name: str, notes: Notes) -> Callable[[bytes], Segment]:
        """What turns one framed record into a segment."""

        @functools.cache
        def decoder_for(identifier: int) -> AvroDecoder:
            schema = confluent.writer_schema(identifier, notes)
            if schema is not None:
                return self._decoder_for(schema, notes)
            notes.warn(
                f"taking schema id {identifier} to be this package's own schema; "
                "if it is not, pass writer_schema (--writer-schemas)"
            )
            return self.decoder

        def frame(data: bytes) -> Segment:
            decoder, start = self.decoder, 0
            if name == "confluent":
                start = confluent.HEADER_SIZE
                decoder = decoder_for(confluent.schema_id(data))
            elif name == "single-object":
                start = _SINGLE_OBJECT_HEADER
                if len(data) < start or not data.startswith(_SINGLE_OBJECT):
                    raise DataError("the single-object header is missing", offset=0)
                if data[2:start] != self._fingerprint:
                    identifier = int.from_bytes(data[2:start], "little", signed=True)
                    if notes.options.writer_schema is None:
                        raise DataError(
                            f"written with the schema of fingerprint {identifier}; "
                            "give it through writer_schema (--writer-schemas)",
                            offset=2,
                        )
                    decoder = decoder_for(identifier)
            return Segment(data[start:], decoder, offset=start)

        return frame

    def _from_dict(self, record: Any, notes: Notes) -> Segment:
        encoder = Encoder()
        data = encoder.encode(self.type, record)
        for name, record_type in encoder.unknown:
            notes.unknown_name(name, [each.name for each in record_type.fields])
        for name in encoder.absent:
            notes.warn(f"{name} is missing from some records; read as absent")
        return Segment(data, self._dict_decoder)

    def _detect(self, source: Source, notes: Notes) -> str:
        head = source.peek(len(MAGIC))
        if not head:
            source.check()
            return "json"
        if MAGIC.startswith(head):
            return "container"
        opening = text.opening_text(source)
        if opening is not None and opening[:1] in ("{", "[", ""):
            return "json"
        data = source.peek(notes.options.limits.record_bytes)
        if name := self._detect_framing([data], notes):
            return name
        if opening is not None:
            return "json"
        raise DataError(
            f"not an Avro container, JSON, or one {self.schema.root.name} record; "
            "name its format with --format to see what is wrong"
        )

    def _detect_framing(self, samples: list[bytes], notes: Notes) -> str | None:
        """How lone records are framed; None if nothing reads them."""
        if not samples:
            return "raw"
        if samples[0].startswith(_SINGLE_OBJECT + self._fingerprint):
            return "single-object"
        framed = sum(map(confluent.is_framed, samples)) * 2 > len(samples)
        if not framed and not samples[0].startswith(_SINGLE_OBJECT):
            return "raw" if len(samples) > 1 or self._parses(samples, notes) else None
        if notes.options.writer_schema:
            return "confluent" if framed else "single-object"
        raw = self._parses(samples, notes)
        if not framed:
            return "raw" if raw else "single-object"
        bodies = [each[confluent.HEADER_SIZE :] for each in samples]
        unframed = self._parses(bodies, notes)
        if raw and raw == unframed:
            raise DataError(
                "the records read both as 'raw' and as 'confluent'; "
                "say which with --format (format=...)",
                notes.source,
            )
        return "confluent" if unframed > raw else "raw" if raw else None

    def _parses(self, samples: list[bytes], notes: Notes) -> int:
        """How many of the samples are whole records of this package's schema."""
        chunk = chunk_of([Segment(each, self.decoder) for each in samples])
        run = self.decoder.run(chunk, notes.options.limits, skip=True)
        return len(samples) - len(run.faults)
