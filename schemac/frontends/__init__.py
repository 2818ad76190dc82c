"""Reading schema files into the intermediate tree."""

from collections.abc import Sequence
from pathlib import Path

from ..tree import Schemas
from .avro import read_avro
from .protobuf import read_protobuf
from .sources import language_of


def read_schemas(files: Sequence[Path], include: Sequence[Path]) -> list[Schemas]:
    """One result for each language among the files."""
    unique = {file.resolve(): file for file in files}
    languages = {unique[real]: language_of(unique[real]) for real in sorted(unique)}
    readers = {"protobuf": read_protobuf, "avro": read_avro}
    return [
        read([file for file in languages if languages[file] == language], include)
        for language, read in readers.items()
        if language in languages.values()
    ]
