"""Telling JSON, YAML and XML apart, and the records in a file of each."""

import re

from ...schema.errors import DataError
from ..files import Records, Source, refuse_other_compression
from ..numbers import EXACT_JSON
from ..options import ReadOptions
from ..text import JsonFile, holds_json_lines, opening_text
from .xml import xml_records
from .yaml import yaml_records

_YAML_NAME = re.compile(r"\.ya?ml(\.\w+)?($|::|\?)", re.IGNORECASE)
_PROSE_NAME = re.compile(
    r"(\.(md|rst)|(^|[/\\])(readme|licen[cs]e)(\.txt)?)$", re.IGNORECASE
)
_YAML_START = re.compile(
    r"""(#.*\s*)*(%YAML|-(--)?\s|([^\s:#"'][^:\n]*|"[^"\n]*"|'[^'\n]*'):(\s|$)|\Z)"""
)


def detect(source: Source) -> str:
    refuse_other_compression(source)
    opening = opening_text(source)
    if opening is not None and not _PROSE_NAME.search(source.name):
        if opening.startswith("<") and not opening.startswith("<<"):
            return "xml"
        if _YAML_NAME.search(source.name):
            return "yaml"
        if opening[:1] in ("{", "[", "") or opening.startswith("null"):
            return "json"
        if _YAML_START.match(re.sub(r"\r\n?", "\n", opening)):
            return "yaml"
    if holds_json_lines(source):
        return "json"
    reason = "not JSON, YAML, XML, CSV or Parquet; leave it out, or give its --format"
    raise DataError(reason, source.name)


def documents_in(
    source: Source, format: str, options: ReadOptions, element: str | None = None
) -> Records:
    """In XML, a record is each such `element`; with none, it is the whole file."""
    if format == "xml":
        return xml_records(source, options, element)
    if format == "yaml":
        return yaml_records(source, options)
    return JsonFile(source, options, decoder=EXACT_JSON).records()
