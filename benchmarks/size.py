"""How much code users commit: python -m benchmarks.size"""

import contextlib
import io
import tempfile
from pathlib import Path
from typing import NamedTuple

from schemac.compiler.cli import main as schemac

_SCHEMAS = Path(__file__).parents[1] / "schemas"
_USER = ("--target", "churned", "--exclude", "id")
_CASES = [
    ("user.proto",),
    ("user.avsc",),
    ("user.proto", "--vendor", "all"),
]


class Size(NamedTuple):
    lines: int
    files: int


def size_of(folder: Path) -> Size:
    """Every line counts, blank ones and comments too."""
    files = [e for e in folder.rglob("*") if e.is_file() and e.suffix != ".pyc"]
    return Size(sum(each.read_bytes().count(b"\n") for each in files), len(files))


def main() -> None:
    print("| compiled | the package | `_runtime/` | all lines | files |")
    print("|---|--:|--:|--:|--:|")
    for schema, *options in _CASES:
        with tempfile.TemporaryDirectory() as folder:
            arguments = [str(_SCHEMAS / schema), *_USER, *options, "-o", folder]
            with contextlib.redirect_stdout(io.StringIO()):
                schemac(["compile", *arguments, "--name", "user"])
            own, shared = (size_of(Path(folder, e)).lines for e in ("user", "_runtime"))
            lines, files = size_of(Path(folder))
        name = " ".join([schema, *options])
        print(f"| `{name}` | {own:,} | {shared:,} | {lines:,} | {files} |")


if __name__ == "__main__":
    main()
