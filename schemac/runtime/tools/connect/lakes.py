"""Table formats, whose files keep deleted rows. Only their own libraries can tell."""

import functools
import itertools
import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ...formats.decoder import Pieces
from ...formats.finding import TABLE_FILE, size_of
from ...formats.notes import Notes
from ...formats.reader import Reader
from ...schema.errors import DataError, UsageError
from ..extras import optional

# The folders in which the formats describe their tables. These hold no rows.
_LOGS = ("_delta_log", "metadata", ".hoodie", "manifest")
_VERSION = re.compile(r"v?(\d+)[-.].*metadata\.json")
_OWN_LIBRARY = "read it with its own library, and load the Arrow batches"


class Table(str):
    """A table's folder. It keeps its version, so that every epoch reads the same."""

    listed_size = 0

    def batches(self) -> Iterator[Any]:
        """Its live rows, always in the same order."""
        raise NotImplementedError

    def pieces(self, reader: Reader[Any], notes: Notes) -> Pieces:
        from .arrow.batches import read_tables

        with _explained(self):
            yield from read_tables(self.batches(), reader, notes)


class DeltaTable(Table):
    def __init__(self, folder: str) -> None:
        self.version = None
        self.version = self._opened().version()

    def _opened(self) -> Any:
        library = optional("deltalake", "reading a Delta Lake table")
        return library.DeltaTable(str(self), self.version)

    def batches(self) -> Iterator[Any]:
        query = optional("deltalake", "").QueryBuilder()
        # With several partitions, the order would differ from run to run.
        query.execute("set datafusion.execution.target_partitions = 1").read_all()
        yield query.register("lake", self._opened()).execute("select * from lake")


class IcebergTable(Table):
    def __init__(self, folder: str) -> None:
        purpose = "reading an Iceberg table"
        library = optional("pyiceberg.table", purpose, "'pyiceberg[pyarrow]'")
        system, path = optional("fsspec", purpose).core.url_to_fs(f"{folder}/metadata")
        names = [posixpath.basename(each) for each in system.ls(path, detail=False)]
        found = sorted((int(m[1]), m[0]) for m in map(_VERSION.fullmatch, names) if m)
        first, last = (f"{folder}/metadata/{found[at][1]}" for at in (0, -1))
        self.metadata = folder if "version-hint.text" in names else last
        opened = library.StaticTable.from_metadata
        # A failed commit, or a table that was made anew here, leaves files behind.
        if self.metadata == last and (
            len(dict(found)) < len(found)
            or opened(first).metadata.table_uuid != opened(last).metadata.table_uuid
        ):
            raise DataError(
                "only its catalog knows which version of this Iceberg table is "
                "current; load the catalog's `table.scan().to_arrow_batch_reader()`",
                folder,
            )
        self.metadata = opened(self.metadata).metadata_location

    def batches(self) -> Iterator[Any]:
        table = optional("pyiceberg.table", "").StaticTable.from_metadata(self.metadata)
        scan, arrow = table.scan(), optional("pyiceberg.io.pyarrow", "")
        files = arrow.ArrowScan(
            table.metadata, table.io, table.schema(), scan.row_filter
        )
        # The scan's own reader would fetch all the files at once.
        for task in sorted(scan.plan_files(), key=lambda each: each.file.file_path):
            yield from files.to_record_batches([task])


_READERS = {"Delta Lake": DeltaTable, "Iceberg": IcebergTable}


def with_tables(
    files: Collection[str],
    formats: Mapping[str, str],
    named: Collection[str],
    real: Callable[[str], str],
) -> list[str]:
    """Put tables in the place of their files, and refuse a part of one.

    `formats` has each table's by its folder. `named` are the files and folders that the
    user's pattern matched, and `real` gives the one spelling of a path.
    """
    tops, found, real = {each.rstrip("/") for each in named}, [], functools.cache(real)
    tables: dict[str, Table] = {}
    for file in files:
        path = real(file)
        folders = [each for each in formats if path.startswith(f"{each}/")]
        folder = max(folders, key=len, default="")
        is_whole = folder in map(real, _folders_within(file, tops))
        if not folder or not (is_whole or _holds_rows(path[len(folder) + 1 :])):
            found.append(file)
            continue
        name = formats[folder]
        if name not in _READERS or not is_whole:
            advice = f"name the table's folder, {folder}, and pick rows with --where"
            raise DataError(
                f"this belongs to a table of {name}, so it may hold deleted and "
                f"outdated rows; {advice if name in _READERS else _OWN_LIBRARY}",
                file,
            )
        if folder not in tables:
            with _explained(folder, f"table of {name}"):
                tables[folder] = _READERS[name](folder)
            found.append(tables[folder])
        tables[folder].listed_size += size_of(file)
    return found


def _folders_within(file: str, tops: Collection[str]) -> Iterator[str]:
    """Those around a file, up to the outermost that was named."""
    ends = [match.start() for match in re.finditer(r"[/\\]", file)]
    return itertools.dropwhile(lambda each: each not in tops, (file[:e] for e in ends))


def _holds_rows(path: str) -> bool:
    return bool(TABLE_FILE.search(f"/{path}")) and path.partition("/")[0] not in _LOGS


def refuse_by_name(path: str) -> None:
    """These formats keep nothing but their Parquet files in the table's folder."""
    signs = {
        "DuckLake": r"ducklake-[\w-]+\.parquet$",
        "Hive ACID": r"(base|delta_\d{7})_0\d{6}(_v?\d+)?[/\\]",
    }
    for name, sign in signs.items():
        if re.search(rf"(^|[/\\]){sign}", path):
            reason = f"this belongs to a table of {name}, so it may hold deleted rows"
            raise DataError(f"{reason}; {_OWN_LIBRARY}", path)


@contextmanager
def _explained(folder: str, what: str = "table") -> Iterator[None]:
    """The libraries' errors have no common base."""
    try:
        yield
    except (UsageError, MemoryError):
        raise
    except Exception as error:
        reason = " ".join(str(error).split())[:300]
        raise DataError(f"the {what} is unreadable ({reason})", folder) from error
