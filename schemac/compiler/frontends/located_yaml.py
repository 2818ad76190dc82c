"""YAML whose strings, lists and mappings know where they were written."""

from pathlib import Path
from typing import Any

from ...runtime.formats.documents.yaml import Builder
from ...runtime.formats.options import Limits
from ...runtime.schema.errors import DataError
from ..diagnostics import Position, error
from .located_json import located
from .sources import read_text


def is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def parse(path: Path, first_only: bool = False) -> Any:
    text = read_text(path)

    def locate(value: Any, mark: Any) -> Any:
        return located(value, Position(str(path), mark.line + 1, mark.column + 1))

    try:
        documents = Builder(Limits(), text.__len__, locate).values(text)
        _, value = next(documents, (1, None))
        for line, _ in () if first_only else documents:
            raise DataError("a schema is one document", line=line)
    except DataError as problem:
        raise error(Position(str(path), problem.line or 1), problem.reason) from None
    return value
