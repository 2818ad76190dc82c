"""Telling a Protobuf file's format, by how well its start reads in each."""

import itertools
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from ...schema.errors import DataError
from ...schema.tables import Type
from ..arena import CHUNK_BYTES
from ..decoder import KCAT, Chunk, Decoder, Segment
from ..files import Source, refuse_other_compression
from ..kafka import HEADER_SIZE, is_framed, refuse_other_registry
from ..options import Limits, OverLimit
from ..text import holds_json_lines, is_json, opening_text
from ..varints import read_varint
from .framing import Frames, is_summed
from .kafka import message_indexes

_HEAD_BYTES, _TRIAL_RECORDS = 1 << 16, 256
_JSON_START = re.compile(r"\{|\[\s*([{\]]|null|$)|null\s*([{n]|$)|$")
_JSON_MEMBER = re.compile(r'[\[\s]*\{\s*"[^"\n]*"\s*:')
_TEXT_START = re.compile(r"(#.*+|\s)*+((\w+|\[[\w./ ]+\])\s*[:{<\[#]|\Z)")
_TEXT_FIELD = re.compile(r"\b(\w++)\s*[:{<]")
_TFRECORD_LENGTH = re.compile(rb"(?=(?!\0{3})...\0{5})", re.DOTALL)


class Trial:
    """How well a chunk's records read. `is_cut` says that a partial one follows."""

    def __init__(self, name: str, chunk: Chunk, limits: Limits, is_cut: bool) -> None:
        count, _, faults, fields = chunk.decode(limits, skip=True, keep=False)
        # Known fields do not get so deep or so many by chance, but unknown groups can.
        excused = OverLimit if fields[0] >= fields[1] else ()
        bad = [each.index for each in faults if not isinstance(each.error, excused)]
        sound = np.flatnonzero(chunk.ends - chunk.starts)
        if bad:
            sound = np.setdiff1d(sound, bad)
            spans = chunk.starts[sound], chunk.ends[sound], np.arange(len(sound) + 1)
            rest = Chunk(chunk.data, chunk.decoder, *spans)
            fields = rest.decode(limits, skip=True, keep=False).fields
        # A newer schema has unknown fields, but none that clash with known ones.
        known, self.unknown, self.clashes = fields
        self.data = chunk.data
        self.format, self.known = name, known + len(faults) - len(bad)
        self.score = self.known - self.clashes
        self.parses = count > 0 and not (bad or is_cut)
        self.is_clean = self.parses and not self.unknown
        # Whether more records are sound than chance would give, whatever the others.
        self.is_sure = self.known >= len(sound) > max(2, len(bad)) and not self.clashes
        leading = np.searchsorted(sound, min(bad, default=count))
        is_damaged = self.score > 0 and (leading > 0 or len(sound) >= len(bad))
        self.is_plausible = self.parses or is_damaged or leading >= 8

    def rivals(self, best: "Trial") -> bool:
        if self.parses and not best.is_clean:
            return self.clashes <= best.clashes and 2 * self.score >= best.score
        return self.is_clean or (self.score > best.score and not self.clashes)


def detect(source: Source, decoder: Decoder, limits: Limits) -> str:
    try:
        return _detect(source, decoder, limits)
    except DataError as error:
        if bytes(source.held[-1:]) == b"\n" and KCAT not in error.reason:
            error.reason += f". It ends in a newline, and {KCAT}"
        raise


def _detect(source: Source, decoder: Decoder, limits: Limits) -> str:
    if not (head := source.peek(_HEAD_BYTES)) or is_summed(head, 0):
        return "tfrecord" if head else "delimited"
    if head.startswith(b"Obj\x01"):
        raise DataError("this is an Avro file, and the package reads Protobuf")
    refuse_other_compression(source)

    # A lowered limit refuses records, but must not hide their format.
    depth, items = max(limits.depth, Limits.depth), max(limits.items, Limits.items)
    frames = Frames(decoder, replace(limits, depth=depth, items=items))
    root = decoder.layout.schema.root
    opening, first = opening_text(source), _try_delimited(source, frames, CHUNK_BYTES)
    # A large file is held whole only if its start leaves some doubt.
    is_unlikely = len(head) >= 4096 and not first.is_sure
    # A brace is also the length 123, so lines of JSON may pass for delimited records.
    if _JSON_MEMBER.match(opening or "") and (is_unlikely or holds_json_lines(source)):
        return "json"
    is_settled = first.parses and first.is_sure and first.score >= _TRIAL_RECORDS
    is_large = len(source.view(CHUNK_BYTES)) == CHUNK_BYTES
    trials = [first] if is_settled and is_large else _trials(source, frames)
    trials.sort(key=lambda t: (-t.is_clean, -(t.parses or t.is_sure), -t.score))
    best, *others = [each for each in trials if each.is_plausible] or [first]

    # Binary messages can consist of printable characters, so their look is only a hint.
    is_json_like = opening is not None and _JSON_START.match(opening)
    is_text_like = opening is not None and _TEXT_START.match(opening)
    if not (best.is_sure or (best.parses and best.known > best.unknown)):
        if is_json_like or holds_json_lines(source):
            return "json"
        if is_text_like:
            return "text"
    if not best.is_clean and not best.is_sure:
        refuse_other_registry(head, source.name)
    if opening is None:
        _refuse_other_framing(head, best)
    # A newline after each record puts all but the first out of step.
    is_in_doubt = not best.is_sure and (best.clashes or not best.parses)
    has_newline = is_in_doubt and bytes(source.held[-1:]) == b"\n"
    if not best.is_clean and _has_newlines(head):
        raise DataError(f"each delimited record ends in a newline; {KCAT}")
    if has_newline or not best.is_plausible:
        if len(source.view(limits.record_bytes + 1)) > limits.record_bytes:
            what = "no records were found; the size of the first, or the only one,"
            raise limits.exceeded("record_bytes", what)
        source.check()
        reason = f"the file does not read as {root.name} in any format: it is damaged, "
        reason += "cut short or of another message type; name its format with --format "
        reason += "to see what is wrong"
        raise DataError(reason)

    rivals = [each.format for each in others if each.rivals(best)]
    rivals += ["json"] if is_json_like and is_json(head) else []
    named = set(_TEXT_FIELD.findall(opening or "")) & {f.name for f in root.fields}
    rivals += ["text"] if is_text_like and named else []
    if rivals:
        reason = f"the file reads both as '{best.format}' and as '{rivals[0]}'"
        raise DataError(f"{reason}; say which with --format (format=...)")
    if best.format != "delimited":
        _refuse_several(bytes(best.data), root)
    return best.format


def _refuse_several(data: bytes, root: Type) -> None:
    """Messages that are joined end to end read as one, in which the last value wins."""
    single = {f.number: f.oneof or f.name for f in root.fields if not f.repeated}
    seen = set()
    with suppress(DecodeError):
        fields: Any = UnknownFieldSet(Empty.FromString(data)) if single else ()
        for each in fields:
            if (name := single.get(each.field_number)) and name in seen:
                raise DataError(
                    f"'{name}' is set twice, so the file seems to hold several "
                    "messages with no lengths to part them; write each after its "
                    "length, or give --format single to merge them into one"
                )
            seen.add(name)


def _has_newlines(head: bytes) -> bool:
    position = 0
    with suppress(DataError):
        for _ in range(8):
            length, start = read_varint(head, position)
            if head[start + length : (position := start + length + 1)] != b"\n":
                return False
        return True
    return False


def _trials(source: Source, frames: Frames) -> list[Trial]:
    trials = [_try_delimited(source, frames, frames.limits.record_bytes + CHUNK_BYTES)]
    if len(source.held) > frames.limits.record_bytes:
        return trials
    starts, data = {"single": 0}, bytes(source.held)
    if is_framed(data):
        with suppress(DataError):
            starts["confluent"] = message_indexes(data, HEADER_SIZE)[1]
    for name, start in starts.items():
        chunk = Chunk.of([Segment(data[start:], frames.decoder)])
        trials.append(Trial(name, chunk, frames.limits, is_cut=False))
    # Empty records are runs of zeros too, so only fields are evidence of a message.
    return trials[:1] + [each for each in trials[1:] if each.known or each.unknown]


def _try_delimited(source: Source, frames: Frames, size: int) -> Trial:
    chunk = frames.split(head := source.view(size), _TRIAL_RECORDS)
    is_cut = len(chunk.starts) < _TRIAL_RECORDS and len(chunk.data) < len(head) < size
    return Trial("delimited", chunk, frames.limits, is_cut)


def _refuse_other_framing(head: bytes, best: Trial) -> None:
    later = itertools.islice(_TFRECORD_LENGTH.finditer(head), 64)
    if not best.is_clean and any(is_summed(head, each.start()) for each in later):
        what = "this is a TFRecord file, and the checksum of its first length is wrong"
        raise DataError(what, offset=0)
    # The leading zeros of longer lengths would pass for empty, delimited records.
    for prefix in () if best.format == "confluent" else (4, 5):
        position = filled = 0
        while position < len(head) and filled < 16:
            length = int.from_bytes(head[position : (start := position + prefix)])
            # No message starts with a byte below 8, as no field has the number 0.
            if length >= 1 << 24 or (length and b"" < head[start : start + 1] < b"\10"):
                break
            position = start + length
            filled += bool(length) and position <= len(head)
        else:
            # A frame that is cut is no evidence, if another format explains the data.
            is_cut = position > len(head) and head.startswith(b"\0\0")
            is_cut &= not (best.parses or best.is_sure)
            if filled > 1 or (filled and position == len(head) < _HEAD_BYTES) or is_cut:
                reason = "the records seem to have four-byte lengths, as in gRPC"
                advice = "split them and pass their bytes, or else give --format"
                raise DataError(f"{reason}; {advice}")
