"""Problems with a schema or an option, as values that know where they are."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True, order=True)
class Position:
    file: str
    line: int = 1
    column: int = 1

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


@dataclass(frozen=True)
class Diagnostic:
    # None for a problem that lies in no file.
    position: Position | None
    message: str

    def __str__(self) -> str:
        return f"{self.position or 'schemac'}: {self.message}"


class CompileError(Exception):
    def __init__(self, *diagnostics: Diagnostic) -> None:
        self.diagnostics = sorted(
            set(diagnostics), key=lambda d: (d.position or Position(""), d.message)
        )
        super().__init__("\n".join(map(str, self.diagnostics)))


def error(position: Position | None, message: str) -> CompileError:
    return CompileError(Diagnostic(position, message))


class Collector:
    """Gathers the errors of independent steps, so that one run reports them all."""

    def __init__(self) -> None:
        self._found: list[Diagnostic] = []

    @contextmanager
    def catching(self) -> Iterator[None]:
        try:
            yield
        except CompileError as caught:
            self._found += caught.diagnostics

    def raise_any(self) -> None:
        if self._found:
            raise CompileError(*self._found)


def position_in(file: str, text: str, offset: int) -> Position:
    line_start = text.rfind("\n", 0, offset) + 1
    return Position(file, text.count("\n", 0, offset) + 1, offset - line_start + 1)
