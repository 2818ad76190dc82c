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
from ...schema.errors import DataError
from .. import kafka
from ..decoder import (
    KCAT,
    Chunk,
    Pieces,
    Segment,
    Tombstone,
    each_record,
    failed,
    pack,
)
from ..dicts import partitions, unwrapped
from ..files import Records, Source, refuse_other_compression
from ..notes import Notes
from ..numbers import EXACT_JSON
from ..options import OverLimit
from ..reader import BYTES, B, Reader
from ..text import JsonFile, holds_json_lines, opening_text
from . import FORMATS
from .container import Container
from .decoder import AvroDecoder
from .encoder import Encoder, Habits
from .header import MAGIC
from .notation import NOTATIONS, Ambiguous, likely_notations
from .registry import writer_schema
from .resolution import is_foreign, is_nullable

_SINGLE_OBJECT = b"\xc3\x01"
_SINGLE_OBJECT_HEADER = 10
_FRAME_STARTS = (_SINGLE_OBJECT, b"\0")
_JSON_SCALAR = re.compile(r'"|(-?\d[\d.eE+-]*|null|true|false)(\s|$)')
# Confluent's ids count from 1 or from 100,000, and Apicurio's may have eight bytes.
_LIKELY_ID = re.compile(rb"\0\0[\0-\3](?!\0{6})")
_TRIAL_RECORDS = 16
_NOTATION_RECORDS = 1000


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
    def _has_bytes(self) -> bool:
        scalars = [each.scalar for each in self.schema.fields if each.scalar]
        return any(not each.dtype and each.meaning != "text" for each in scalars)

    @functools.cached_property
    def _resolved(self) -> Callable[..., AvroDecoder]:
        """A writer's decoder. Files of one data set mostly share their schema."""

        @functools.lru_cache(maxsize=256)
        def resolve(schema: str | bytes, *in_path: Any) -> AvroDecoder:
            if is_foreign(writer := parse(json.loads(schema)), self.type):
                raise DataError(
                    f"the records are of the type {writer}, and too few of its fields "
                    f"are {self.type}'s; if that is a former name, add it as an alias"
                )
            return AvroDecoder(self.schema, writer, self.type, in_path=in_path)

        return resolve

    def read_file(self, source: Source, notes: Notes) -> Pieces:
        options = notes.options
        name = options.format or self._detect(source, notes)
        if name == "json" or name in NOTATIONS:
            brackets = "[]" if self.type.kind == "array" else "{}"
            records = JsonFile(source, options, brackets, EXACT_JSON).records()
            return self.read_records(records, notes)
        if name != "container":
            whole = [(None, source.whole(options.limits))]
            return each_record(whole, self._framer(name, notes), options.limits)
        container = Container(source, lambda s: self._decoder_for(s, notes), notes)
        return pack(_ending_in_a_fault(container.blocks()))

    def read_records(self, records: Records, notes: Notes) -> Pieces:
        records = iter(records)
        head = list(itertools.islice(records, _NOTATION_RECORDS))
        samples = [
            bytes(e) for _, e in head[:_TRIAL_RECORDS] if isinstance(e, BYTES) and e
        ]
        name = notes.options.format
        if not name and any(isinstance(each, kafka.Framed) for _, each in head):
            name = "confluent"
        name = name or self._detect_framing(samples, notes)
        name = name or ("confluent" if self._framed_limit(samples, notes) else "raw")
        framer, root = self._framer(name, notes), self.schema.root
        habits = self._habits([e for _, e in head if not isinstance(e, BYTES)], notes)
        in_path = partitions(notes.source, root)

        def frame(record: Any) -> Segment:
            if not isinstance(record, BYTES):
                record = unwrapped(record, root)
                if in_path and isinstance(record, dict):
                    record = in_path | record
                return self._from_dict(record, notes, habits)
            if not record and not (name == "raw" and self.decoder.weightless):
                raise Tombstone("tombstone")
            return framer(bytes(record))

        return each_record(itertools.chain(head, records), frame, notes.options.limits)

    def write(self, records: Iterable[Any], stream: BinaryIO, as_json: bool) -> None:
        schema = fastavro.parse_schema(dump(self.type, defaults=False))
        names = {each.scalar.name for each in self.schema.fields if each.scalar}
        if names & {"big-decimal", "fixed-uuid"}:
            # fastavro knows neither, so it is given their bytes.
            encoded = (io.BytesIO(Encoder(False).encode(self.type, e)) for e in records)
            read = functools.partial(
                fastavro.schemaless_reader, return_record_name=True
            )
            records = (read(each, schema) for each in encoded)
        if as_json:
            lines = io.StringIO()
            fastavro.json_writer(lines, schema, records)
            stream.write(lines.getvalue().encode() + b"\n")
        else:
            # A fixed marker makes the same records give the same file.
            marker = hashlib.sha256(self._fingerprint).digest()[:16]
            fastavro.writer(stream, schema, records, sync_marker=marker)

    def _decoder_for(self, schema: str | bytes, notes: Notes) -> AvroDecoder:
        values, encoder = partitions(notes.source, self.schema.root), Encoder(False)
        fields = [each for each in self.type.fields if each.name in values]
        in_path = [(f, encoder.encode(f.type, values[f.name])) for f in fields]
        try:
            decoder = self._resolved(schema, *in_path)
        except DataError:
            raise
        except (ValueError, SchemaError, RecursionError) as error:
            reason = f"the writer's schema is invalid: {error}"
            if notes.options.writer_schema is not None and "unknown type" in reason:
                reason += "; pass the registry's client, or answer for that name too"
            raise DataError(reason, notes.source) from None
        if decoder.absent:
            notes.warn(f"the writer's schema lacks {decoder.absent}; read as absent")
        return decoder

    def _framer(self, name: str, notes: Notes) -> Callable[[bytes], Segment]:
        """What turns one framed record into a segment."""
        hook, decoders = notes.options.writer_schema, dict[int | str, AvroDecoder]()

        def decoder_for(identifier: int | str) -> AvroDecoder:
            if identifier not in decoders:
                schema = writer_schema(identifier, hook)
                decoders[identifier] = self._decoder_for(schema, notes)
            return decoders[identifier]

        def frame(data: bytes) -> Segment:
            decoder, start = self.decoder, 0
            if name == "confluent":
                identifier, start = kafka.schema_id(data, notes.source)
                if hook is None:
                    raise DataError(
                        f"Avro cannot be read without its writer's schema, which has "
                        f"the id {identifier}; give it through writer_schema "
                        "(--writer-schemas FOLDER), or if it is this package's own, "
                        'say writer_schema="own" (--writer-schemas own)',
                        notes.source,
                    )
                decoder = decoder if hook == kafka.OWN else decoder_for(identifier)
            elif name == "single-object":
                start = _SINGLE_OBJECT_HEADER
                if len(data) < start or not data.startswith(_SINGLE_OBJECT):
                    raise DataError("the single-object header is missing", offset=0)
                if data[2:start] != self._fingerprint:
                    identifier = int.from_bytes(data[2:start], "little", signed=True)
                    if hook in (None, kafka.OWN):
                        raise DataError(
                            f"written with the schema of fingerprint {identifier}; "
                            "give it through writer_schema (--writer-schemas)",
                            offset=2,
                        )
                    decoder = decoder_for(identifier)
            return Segment(data[start:], decoder, 1, start)

        return frame

    def _habits(self, records: list[Any], notes: Notes) -> Habits:
        """How the writer spells bytes, decimals and times, by its first records."""

        @functools.cache
        def trial() -> Encoder:
            encoder = Encoder(habits=Habits(frozenset()))
            for record in records:
                with contextlib.suppress(DataError, RecursionError):
                    encoder.encode(self.type, unwrapped(record, self.schema.root))
            return encoder

        notations = likely_notations(trial().strings if self._has_bytes else ())
        if notes.options.format in NOTATIONS:
            notations = frozenset([notes.options.format])
        return Habits(notations, lambda type_: type_ in trial().dated)

    def _from_dict(self, record: Any, notes: Notes, habits: Habits) -> Segment:
        if record is None and not is_nullable(self.type):
            raise Tombstone("tombstone")
        encoder = Encoder(habits=habits)
        try:
            data = encoder.encode(self.type, record)
        except Ambiguous as error:
            # The records that look sound may be misread for the same reason.
            error.source = notes.source
            raise
        own = [name for name, owner in encoder.unknown if owner is self.type]
        if extra := own and [name for name in record if name in own]:
            lacking = [e for e in encoder.absent if e.startswith(f"{self.type}.")]
            notes.check_names(extra, len(record) - len(extra), lacking)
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
        if data.endswith(b"\n") and self._parses([data[:-1]], notes):
            raise DataError(f"a newline follows the record; {KCAT}")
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
        if (
            samples
            and samples[0].startswith(b"\3")
            and not self._parses(samples, notes)
        ):
            kafka.refuse_other_registry(samples[0], notes.source)
        if not any(each.startswith(_FRAME_STARTS) for each in samples):
            return "raw"

        def mostly(test: Callable[[bytes], bool]) -> bool:
            return 2 * sum(map(test, samples)) > len(samples)

        # Ten matching bytes are no coincidence, even in one record.
        if any(each.startswith(_SINGLE_OBJECT + self._fingerprint) for each in samples):
            return "single-object"
        framed = mostly(kafka.is_framed)
        if not framed and not mostly(lambda each: each.startswith(_SINGLE_OBJECT)):
            return "raw"
        if notes.options.writer_schema is not None:
            return "confluent" if framed else "single-object"
        raw = self._parses(samples, notes)
        if not framed:
            return "raw" if raw else "single-object"
        bodies = [each[kafka.HEADER_SIZE :] for each in samples]
        unframed = self._parses(bodies, notes)
        if raw and raw == unframed:
            raise DataError(
                "the records read both as 'raw' and as 'confluent'; "
                "say which with --format (format=...)",
                notes.source,
            )
        # Frames of another version of the schema read in neither way.
        if unframed > raw or (not raw and all(map(_LIKELY_ID.match, samples))):
            return "confluent"
        return "raw" if raw else None

    def _parses(self, samples: list[bytes], notes: Notes) -> int:
        """How many of the samples are whole records of this package's schema."""
        return len(samples) - len(self._faults(samples, notes))

    def _framed_limit(self, samples: list[bytes], notes: Notes) -> str | None:
        framed = filter(kafka.is_framed, samples)
        bodies = [each[kafka.HEADER_SIZE :] for each in framed]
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
