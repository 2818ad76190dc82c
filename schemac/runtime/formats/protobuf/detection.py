"""Telling a Protobuf file's format, by how well its start reads in each."""

import itertools
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...schema.errors import DataError
from ..decoder import CHUNK_BYTES, Chunk, Decoder, Segment
from ..files import Source, refuse_other_compression
from ..framing import is_framed
from ..options import Limits, OverLimit
from ..text import holds_json_lines, is_json, opening_text
from .framing import is_summed, split
from .kafka import message_indexes

_HEAD_BYTES, _TRIAL_RECORDS = 1 << 16, 256
_JSON_START = re.compile(r"\{|\[\s*([{\]]|null|$)|null\s*([{n]|$)|$")
_JSON_MEMBER = re.compile(r'[\[\s]*\{\s*"[^"\n]*"\s*:')
_TEXT_START = re.compile(r"(#.*+|\s)*+((\w+|\[[\w./ ]+\])\s*[:{<\[#]|\Z)")
_TFRECORD_LENGTH = re.compile(rb"(?=(?!\0{3})...\0{5})", re.DOTALL)


class Trial(NamedTuple):
    format: str
    parses: bool
    # Fields, without those of a delimited file's bad records.
    known: int
    unknown: int
    clashes: int
    # Whether there is reason to see a damaged file in this format.
    is_plausible: bool = False
    # A delimited file's sound records that are not empty, and its bad ones; and
    # whether more are sound than chance would give.
    sound: int = 0
    bad: int = 0
    is_convincing: bool = False

    @property
    def is_clean(self) -> bool:
        return self.parses and not self.unknown

    @property
    def score(self) -> int:
        """Unknown fields do not count against a format: newer schemas have them."""
        return self.known - self.clashes

    @property
    def outweighs_text(self) -> bool:
        is_sure = (
            self.is_convincing
            and not self.clashes
            and self.known >= self.sound > self.bad
        )
        return is_sure or (self.parses and self.known > self.unknown)

    def outweighs(self, parsed: "Trial") -> bool:
        """Whether this failed trial is likelier than one that parses."""
        is_cut = not (self.bad or parsed.is_clean) and (
            self.sound > 1 or not self.unknown
        )
        is_better = (
            self.format == "delimited"
            and not self.clashes
            and self.score > parsed.score
        )
        return is_better and (is_cut or (self.is_convincing and self.sound > self.bad))

    def rivals(self, best: "Trial") -> bool:
        if best.is_clean:
            return self.is_clean or (self.score > best.score and not self.clashes)
        return self.clashes <= best.clashes and 2 * self.score >= best.score


def detect(
    source: Source, decoder: Decoder, limits: Limits, is_text: Callable[[bytes], bool]
) -> str:
    """The format's name. `is_text` says whether bytes are valid in the text format."""
    # A lowered limit refuses records, but must not hide their format.
    limits = replace(
        limits,
        depth=max(limits.depth, Limits.depth),
        items=max(limits.items, Limits.items),
    )
    if not (head := source.peek(_HEAD_BYTES)) or is_summed(head, 0):
        return "tfrecord" if head else "delimited"
    if head.startswith(b"Obj\x01"):
        raise DataError("this is an Avro file, and the package reads Protobuf")
    refuse_other_compression(source)

    # Binary messages can consist of printable characters, so this is only a hint.
    opening = opening_text(source)
    # Spare a large JSON file the other trials, which would hold all of it.
    is_large_json = len(head) >= 4096 and _JSON_MEMBER.match(opening or "")
    if is_large_json and not _try_delimited(head, decoder, limits, False).is_convincing:
        return "json"
    trials = sorted(
        _trials(source, decoder, limits), key=lambda t: (-t.is_clean, -t.score)
    )
    parsed = [each for each in trials if each.parses]
    damaged = [
        t
        for t in trials
        if t.is_plausible and not t.parses and all(map(t.outweighs, parsed[:1]))
    ]
    best = next(iter(damaged + parsed), None)
    is_json_like = opening is not None and _JSON_START.match(opening)
    if not (best and best.outweighs_text):
        if is_json_like or holds_json_lines(source):
            return "json"
        if opening is not None and _TEXT_START.match(opening):
            return "text"
    if opening is None:
        _refuse_other_framing(head, best)
    if best is None:
        if len(source.view(limits.record_bytes + 1)) > limits.record_bytes:
            what = "no records were found; the size of the first, or the only one,"
            raise limits.exceeded("record_bytes", what)
        source.check()
        raise DataError(
            f"the file does not read as {decoder.layout.schema.root.name} in any format: "
            "it is damaged, cut short or of another message type; name its format with "
            "--format to see what is wrong"
        )

    rivals = [each.format for each in parsed[1:] if best.parses and each.rivals(best)]
    rivals += ["json"] if is_json_like and is_json(head) else []
    rivals += ["text"] if opening is not None and is_text(head) else []
    if rivals and best.parses:
        advice = "say which with --format (format=...)"
        raise DataError(
            f"the file reads both as '{best.format}' and as '{rivals[0]}'; {advice}"
        )
    return rivals[0] if rivals else best.format


def _trials(source: Source, decoder: Decoder, limits: Limits) -> list[Trial]:
    if len(start := source.view(CHUNK_BYTES)) == CHUNK_BYTES:
        trial = _try_delimited(start, decoder, limits, is_whole=False)
        if trial.parses and trial.is_convincing and trial.score >= _TRIAL_RECORDS:
            return [trial]
    head = source.peek(most := limits.record_bytes + CHUNK_BYTES)
    trials = [_try_delimited(head, decoder, limits, len(head) < most)]
    if len(head) <= limits.record_bytes:
        trials.append(_try_message("single", head, decoder, limits))
    if trials[1:] and is_framed(head):
        with suppress(DataError):
            trial = _try_message(
                "confluent", head[message_indexes(head)[1] :], decoder, limits
            )
            # Empty records are runs of zeros too, so only fields are evidence.
            trials += [trial] * bool(trial.known or (trial.parses and trial.unknown))
    return trials


def _try_delimited(
    head: bytes | memoryview, decoder: Decoder, limits: Limits, is_whole: bool
) -> Trial:
    chunk = split(head, decoder, limits, _TRIAL_RECORDS)
    _, _, faults, fields = decoder.run(chunk, limits, skip=True, keep=False)
    spans = zip(chunk.starts, chunk.ends, strict=True)
    records = [Trial("", True, 0, 0, 0)] * len(chunk.starts)
    if faults:
        records = [
            _try_message("", bytes(head[a:b]), decoder, limits) for a, b in spans
        ]
        fields = np.sum([(0, 0, 0), *(t[2:5] for t in records if t.parses)], 0).tolist()
    good, is_filled = [each.parses for each in records], chunk.ends > chunk.starts
    sound, bad = int(is_filled[good].sum()), good.count(False)
    leading, score = (
        int(is_filled[: [*good, False].index(False)].sum()),
        fields[0] - fields[2],
    )
    is_cut = is_whole and len(good) < _TRIAL_RECORDS and len(chunk.data) < len(head)
    convincing = (leading >= 3 or sound >= max(3, bad)) and 2 * score >= sound
    plausible = (
        (score > 0 and (leading > 0 or sound >= bad)) or convincing or leading >= 8
    )
    parses = bool(good) and not (bad or is_cut)
    return Trial._make(
        ("delimited", parses, *fields, plausible, sound, bad, convincing)
    )


def _try_message(name: str, data: bytes, decoder: Decoder, limits: Limits) -> Trial:
    chunk = Chunk.of([Segment(data, decoder, offset=0)])
    _, _, faults, (known, unknown, clashes) = decoder.run(chunk, limits, keep=False)
    # Known fields do not get so deep or so many by chance, though unknown groups can.
    if not faults or (isinstance(faults[0].error, OverLimit) and known >= unknown):
        return Trial(name, True, known + len(faults), unknown, clashes)
    is_far = known - clashes >= 8 or 2 * (faults[0].error.offset or 0) >= len(data)
    return Trial(name, False, known, unknown, clashes, known > clashes and is_far)


def _refuse_other_framing(head: bytes, best: Trial | None) -> None:
    length = int.from_bytes(head[:8], "little")
    later = [
        each.start() for each in itertools.islice(_TFRECORD_LENGTH.finditer(head), 64)
    ]
    is_tfrecord = (length and is_summed(head, 12, length)) or any(
        is_summed(head, p) for p in later
    )
    if is_tfrecord and not (best and best.is_clean):
        raise DataError(
            "this is a TFRecord file, and the checksum of its first length is wrong",
            offset=0,
        )
    if best and best.format == "confluent" and best.parses:
        return
    # The leading zeros of such lengths would pass for empty, delimited records.
    for prefix in (4, 5):
        position = filled = 0
        while position < len(head) and filled < 16:
            length = int.from_bytes(
                head[position : (start := position + prefix)], "big"
            )
            # No message starts with a byte below 8, as no field has the number 0.
            if length >= 1 << 24 or (
                length and b"" < head[start : start + 1] < b"\x08"
            ):
                break
            position = start + length
            filled += bool(length) and position <= len(head)
        else:
            # A frame that is cut is no evidence, if another format explains the data.
            is_explained = best and (best.parses or best.is_convincing)
            is_cut = (
                position > len(head) and head.startswith(b"\0\0") and not is_explained
            )
            if filled > 1 or (filled and position == len(head) < _HEAD_BYTES) or is_cut:
                raise DataError(
                    "the records seem to have four-byte lengths, as in gRPC; split them "
                    "and pass their bytes, or give --format if this is a coincidence"
                )
