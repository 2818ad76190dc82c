"""Reading schema files into the intermediate tree."""

from collections.abc import Sequence
from pathlib import Path

from ..diagnostics import Collector, CompileError, error
from ..tree import Schemas
from . import avro, protobuf
from .languages import language_of
from .parsed import Parsed


def _read_documents(paths: Sequence[Path], include: Sequence[Path]) -> Schemas:
    # Its libraries are slow to import, and other languages do without.
    from .documents import read_documents

    return read_documents(paths, include)


_READERS = {
    "protobuf": (protobuf.read_protobuf, protobuf.read_protobuf_apart),
    "avro": (avro.read_avro, avro.read_avro_apart),
    "documents": (
        _read_documents,
        lambda path, _, include: _read_documents([path], include),
    ),
}


def read_schemas(
    files: Sequence[Path],
    include: Sequence[Path],
    may_split: bool = False,
    parsed: Parsed | None = None,
) -> list[Schemas]:
    """One result for each language among the files.

    With `may_split`, files that cannot share one set of names give a result each.
    With `parsed`, the files are taken from there, and need not be on disk.
    """
    for folder in include:
        if not folder.is_dir():
            raise error(None, f"-I {folder}: no such folder")
    unique = {file.resolve(): file for file in files}
    if parsed:
        named = [unique[real] for real in sorted(unique)]
        return [protobuf.lower(parsed.descriptors(named))]
    languages = {unique[real]: language_of(unique[real]) for real in sorted(unique)}
    results, problems = [], Collector()
    for language, (read_together, read_apart) in _READERS.items():
        paths = [file for file in languages if languages[file] == language]
        try:
            results += [read_together(paths, include)] if paths else []
        except CompileError:
            if not may_split or len(paths) == 1:
                raise
            # A fault that is no clash between the files comes up again.
            for path in paths:
                others = [each for each in paths if each != path]
                with problems.catching():
                    results.append(read_apart(path, others, include))
    problems.raise_any()
    return results
