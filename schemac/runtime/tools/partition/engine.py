"""DuckDB, which joins and sorts keys, and moves to disk what it has no room for."""

import tempfile
from typing import Any, Self

import duckdb
import numpy as np

from ...data.columns import Array
from .spool import no_room

# Megabytes. A query that cannot make do with less gets more, up to the last.
_MEMORY = 128, 256, 512, 1024, 2048, 4096
_SETTINGS = {
    # Each thread needs memory of its own.
    "threads": 1,
    # Nothing is ever fetched.
    "autoinstall_known_extensions": False,
    "python_enable_replacements": False,
}


class Engine:
    """A temporary database. Users' text reaches it only as values, never as SQL."""

    def __init__(self, **tables: str) -> None:
        """`tables` gives the columns of those that `append` will fill."""
        self._folder = tempfile.TemporaryDirectory(prefix="schemac-")
        settings: Any = _SETTINGS | {"temp_directory": self._folder.name}
        self._database = duckdb.connect(config=settings)
        self._limits = iter(_MEMORY)
        self.run(f"set memory_limit = '{next(self._limits)}MB'")
        self.run("set enable_progress_bar = false")
        for name, columns in tables.items():
            self.run(f"create table {name} ({columns})")

    def run(self, query: str, *values: object) -> dict[str, Array]:
        try:
            result: Any = self._database.execute(query, values).fetchnumpy()
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            is_short = isinstance(error, duckdb.OutOfMemoryException)
            if is_short and (limit := next(self._limits, None)):
                self.run(f"set memory_limit = '{limit}MB'")
                return self.run(query, *values)
            raise no_room(str(error).partition("\n")[0]) from None
        except RuntimeError as error:
            if "interrupted" in str(error):
                raise KeyboardInterrupt from None
            raise
        return dict(result)

    def rows(self, query: str, *values: object) -> list[tuple[Any, ...]]:
        columns = self.run(query, *values).values()
        return list(zip(*(each.tolist() for each in columns), strict=True))

    def append(self, table: str, *columns: Any) -> None:
        """The first column is an array. A later one may be one value for all."""
        if size := len(columns[0]):
            own = (np.ascontiguousarray(np.broadcast_to(e, size)) for e in columns)
            self._database.register("new", {f"c{i}": e for i, e in enumerate(own)})
            self.run(f"insert into {table} from new")
            self._database.unregister("new")

    def close(self) -> None:
        self._database.close()
        self._folder.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
