"""Telling a Protobuf file's format from its content."""

import re
from collections.abc import Callable
from dataclasses import replace

from ...errors import DataError
from .. import text
from ..decoder import Decoder
from ..files import Source, refuse_other_compression
from ..json_records import holds_json_lines, is_json
from ..options import Limits, over_limit
from . import framing
from .trials import Trial, binary_trials, try_delimited

_HEAD_BYTES = 1 << 16
_JSON_START = re.compile(r"\{|\[\s*([{\]]|null|$)|null\s*([{n]|$)|$")
_JSON_MEMBER = re.compile(r'[\[\s]*\{\s*"[^"\n]*"\s*:')
_TEXT_START = re.compile(r"(#.*+|\s)*+((\w+|\[[\w./ ]+\])\s*[:{<\[#]|\Z)")


def detect(
    source: Source, decoder: Decoder, limits: Limits, is_text: Callable[[bytes], bool]
) -> str:
    """The format's name. `is_text` says whether bytes are valid in the text format."""
    # A lowered limit refuses records, but must not hide their format.
    depth, items = max(limits.depth, Limits.depth), max(limits.items, Limits.items)
    limits = replace(limits, depth=depth, items=items)
    head = source.peek(_HEAD_BYTES)
    if not head:
        return "delimited"
    if framing.is_tfrecord(head):
        return "tfrecord"
    if head.startswith(b"Obj\x01"):
        raise DataError("this is an Avro file, and the package reads Protobuf")
    refuse_other_compression(source)

    # Binary messages can consist of printable characters.
    opening = text.opening_text(source)
    # Spare a large JSON file the other trials, which would hold all of it.
    is_large_json = len(head) >= 4096 and _JSON_MEMBER.match(opening or "")
    if is_large_json and not try_delimited(head, decoder, limits, False).convincing:
        return "json"

    trials = binary_trials(source, decoder, limits)
    best = _likeliest(trials)
    if not (best and best.outweighs_text) and holds_json_lines(source):
        return "json"
    if opening is None:
        _refuse_other_framing(head, best)
    elif not (best and best.outweighs_text):
        if _JSON_START.match(opening):
            return "json"
        if _TEXT_START.match(opening):
            return "text"
    if best is None:
        raise _unrecognised(source, decoder, limits)

    rivals = [each.format for each in trials if _is_rival(each, best)]
    if opening is not None and _JSON_START.match(opening) and is_json(head):
        rivals.append("json")
    elif opening is not None and is_text(head):
        rivals.append("text")
    if rivals and best.parses:
        raise DataError(
            f"the file reads both as '{best.format}' and as '{rivals[0]}'; "
            "say which with --format (format=...)"
        )
    return rivals[0] if rivals else best.format


def _likeliest(trials: list[Trial]) -> Trial | None:
    """A trial that parses, unless one that fails has much more to show."""
    ranked = sorted(trials, key=lambda each: (each.clean, each.score), reverse=True)
    parsed = next((each for each in ranked if each.parses), None)
    for each in ranked:
        if each.parses or not each.plausible:
            continue
        if parsed is None or each.outweighs(parsed):
            return each
    return parsed


def _is_rival(other: Trial, best: Trial) -> bool:
    if other is best or not (other.parses and best.parses):
        return False
    if best.clean:
        return other.clean or (other.score > best.score and not other.clashes)
    return other.clashes <= best.clashes and 2 * other.score > best.score - 1


def _refuse_other_framing(head: bytes, best: Trial | None) -> None:
    parses = bool(best and best.parses)
    if not (best and best.clean) and framing.is_damaged_tfrecord(head):
        raise DataError(
            "this is a TFRecord file, and the checksum of its first length is wrong",
            offset=0,
        )
    if best and best.format == "confluent" and parses:
        return
    explained = bool(best and (parses or best.convincing))
    if framing.has_fixed_prefixes(head, len(head) < _HEAD_BYTES, explained):
        raise DataError(
            "the records seem to have four-byte lengths, as in gRPC; split them "
            "and pass their bytes, or give --format if this is a coincidence"
        )


def _unrecognised(source: Source, decoder: Decoder, limits: Limits) -> DataError:
    if len(source.peek(limits.record_bytes + 1)) > limits.record_bytes:
        what = "no records were found; the size of the first, or the only one,"
        return DataError(over_limit(limits, "record_bytes", what))
    source.check()
    return DataError(
        f"the file does not read as {decoder.layout.schema.root.name} in any format: "
        "it is damaged, cut short or of another message type; name its format with "
        "--format to see what is wrong"
    )
