"""Avro records, from every kind of file and from memory."""

import contextlib
import functools
import hashlib
import io
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, BinaryIO

import fastavro
from fastavro.schema import fingerprint, to_parsing_canonical_form

from ...data.batch import Skipped
from ...schema.avro import AvroType, SchemaError, dump, parse
from ...schema.errors import DataError, UsageError, shown
from .. import framing
from ..decoder import Chunk, Pieces, Segment, Tombstone, each_record, failed, pack
from ..files import Source, refuse_other_compression
from ..notes import Notes
from ..options import OverLimit
from ..reader import BYTES, B, Reader
from ..text import JsonFile, holds_json_lines, opening_text
from . import FORMATS
from .container import Container
from .decimals import ExactFloat, Notation
from .decoder import AvroDecoder
from .encoder import Encoder
from .header import MAGIC
from .resolution import is_nullable

_SINGLE_OBJECT = b"\xc3\x01"
_SINGLE_OBJECT_HEADER = 10
_FRAME_STARTS = (_SINGLE_OBJECT, b"\0")
_JSON_SCALAR = re.compile(r'"|(-?\d[\d.eE+-]*|null|true|false)(\s|$)')
_TRIAL_RECORDS = 16
_NOTATION_RECORDS = 1000
_NOTATIONS: dict[str | None, Notation] = {"avro-json": "bytes", "plain-json": "digits"}


class AvroReader(Reader[B]):
    formats = FORMATS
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
    def _has_decimals(self) -> bool:
        return any(each.scalar and each.scalar.precision for each in self.schema.fields)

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
        options = notes.options
        name = options.format or self._detect(source, notes)
        if name == "json" or name in _NOTATIONS:
            brackets = "[]" if self.type.kind == "array" else "{}"
            exact = json.JSONDecoder(parse_float=ExactFloat)
            records = iter(JsonFile(source, options, brackets, exact).records())
            head = list(itertools.islice(records, _NOTATION_RECORDS))
            notation = self._notation([record for _, record in head], notes)
            return each_record(
                itertools.chain(head, records),
                lambda record: self._from_dict(record, notes, notation),
                options.limits,
            )
        if name != "container":
            whole = [(None, source.whole(options.limits))]
            return each_record(whole, self._framer(name, notes), options.limits)
        container = Container(source, lambda s: self._decoder_for(s, notes), notes)
        return pack(_ending_in_a_fault(container.blocks()))

    def read_records(self, records: Iterator[Any], notes: Notes) -> Pieces:
        head = list(itertools.islice(records, _TRIAL_RECORDS))
        samples = [bytes(each) for each in head if isinstance(each, BYTES) and each]
        name = notes.options.format or self._detect_framing(samples, notes)
        name = name or ("confluent" if self._framed_limit(samples, notes) else "raw")
        plain = [each for each in head if not isinstance(each, BYTES)]
        framer, notation = self._framer(name, notes), self._notation(plain, notes)

        def frame(record: Any) -> Segment:
            if not isinstance(record, BYTES):
                return self._from_dict(record, notes, notation)
            if not record and not (name == "raw" and self.decoder.weightless):
                raise Tombstone("tombstone")
            return framer(bytes(record))

        numbered = zip(itertools.repeat(None), itertools.chain(head, records))
        return each_record(numbered, frame, notes.options.limits)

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
        if not isinstance(schema, str | bytes):
            try:
                schema = json.dumps(schema)
            except (TypeError, ValueError):
                wanted = "writer_schema must give a schema as its text or parsed JSON"
                raise UsageError(f"{wanted}, not {shown(schema)}") from None
        decoder = self._resolved(schema)
        for warning in decoder.warnings:
            notes.warn(warning)
        return decoder

    def _framer(self, name: str, notes: Notes) -> Callable[[bytes], Segment]:
        """What turns one framed record into a segment."""

        decoders: dict[int, AvroDecoder] = {}

        def decoder_for(identifier: int) -> AvroDecoder:
            if identifier not in decoders:
                decoders[identifier] = find_decoder(identifier)
            return decoders[identifier]

        def find_decoder(identifier: int) -> AvroDecoder:
            if (hook := notes.options.writer_schema) is not None:
                return self._decoder_for(framing.writer_schema(identifier, hook), notes)
            notes.warn(
                f"taking schema id {identifier} to be this package's own schema; "
                "if it is not, pass writer_schema (--writer-schemas)"
            )
            return self.decoder

        def frame(data: bytes) -> Segment:
            decoder, start = self.decoder, 0
            if name == "confluent":
                start = framing.HEADER_SIZE
                decoder = decoder_for(framing.schema_id(data))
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
            return Segment(data[start:], decoder, 1, start)

        return frame

    def _notation(self, records: list[Any], notes: Notes) -> Notation | None:
        """How decimals are written as strings, if the first records agree on that."""
        if notes.options.format in _NOTATIONS:
            return _NOTATIONS[notes.options.format]
        seen: set[Notation] = set()
        if self._has_decimals:
            for record in records:
                encoder = Encoder()
                with contextlib.suppress(DataError, RecursionError):
                    encoder.encode(self.type, record)
                seen |= encoder.notations
        return seen.pop() if len(seen) == 1 else None

    def _from_dict(
        self, record: Any, notes: Notes, notation: Notation | None
    ) -> Segment:
        if record is None and not is_nullable(self.type):
            raise Tombstone("tombstone")
        encoder = Encoder(notation=notation)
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
        refuse_other_compression(source)
        opening = opening_text(source)
        if opening is not None and opening[:1] in ("{", "[", ""):
            return "json"
        data = source.peek(notes.options.limits.record_bytes)
        name = self._detect_framing([data], notes)
        if name and (name != "raw" or self._parses([data], notes)):
            return name
        if holds_json_lines(source) or _JSON_SCALAR.match(opening or ""):
            return "json"
        if len(source.peek(len(data) + 1)) > len(data):
            what = "not an Avro container or JSON; if the file is one record, its size"
            raise notes.options.limits.exceeded("record_bytes", what)
        reason = (
            f"not an Avro container, JSON, or one {self.schema.root.name} record; "
            "name its format with --format to see what is wrong"
        )
        # Any junk can claim a huge count, so this is no evidence of the format.
        limit = self._framed_limit([data], notes) or self._limit_passed([data], notes)
        if limit:
            reason += f". If it is one record, {limit}"
        raise DataError(reason)

    def _detect_framing(self, samples: list[bytes], notes: Notes) -> str | None:
        """How lone records are framed; None if they seem framed, but read in no way."""
        if not any(each.startswith(_FRAME_STARTS) for each in samples):
            return "raw"

        def mostly(test: Callable[[bytes], bool]) -> bool:
            return 2 * sum(map(test, samples)) > len(samples)

        # Ten matching bytes are no coincidence, even in one record.
        if any(each.startswith(_SINGLE_OBJECT + self._fingerprint) for each in samples):
            return "single-object"
        framed = mostly(framing.is_framed)
        if not framed and not mostly(lambda each: each.startswith(_SINGLE_OBJECT)):
            return "raw"
        if notes.options.writer_schema is not None:
            return "confluent" if framed else "single-object"
        raw = self._parses(samples, notes)
        if not framed:
            return "raw" if raw else "single-object"
        bodies = [each[framing.HEADER_SIZE :] for each in samples]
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
        return len(samples) - len(self._faults(samples, notes))

    def _framed_limit(self, samples: list[bytes], notes: Notes) -> str | None:
        framed = filter(framing.is_framed, samples)
        bodies = [each[framing.HEADER_SIZE :] for each in framed]
        return self._limit_passed(bodies, notes) if bodies else None

    def _limit_passed(self, samples: list[bytes], notes: Notes) -> str | None:
        errors = [fault.error for fault in self._faults(samples, notes)]
        return next((e.reason for e in errors if isinstance(e, OverLimit)), None)

    def _faults(self, samples: list[bytes], notes: Notes) -> Sequence[Skipped]:
        chunk = Chunk.of([Segment(each, self.decoder) for each in samples])
        return chunk.decode(notes.options.limits, skip=True, keep=False).faults


def _ending_in_a_fault(blocks: Iterable[Any]) -> Iterator[Any]:
    """An error that ends the blocks costs a record, unless it names its source."""
    try:
        yield from blocks
    except DataError as error:
        if error.source is not None:
            raise
        yield failed(error)
