"""What to say when a library that generated code needs is not installed."""

import shlex
import sys
from pathlib import Path


def explain_missing(error: ModuleNotFoundError) -> BaseException:
    requirements = Path(__file__).parents[1] / "requirements.txt"
    message = (
        f"this package needs '{error.name}', which is not installed. "
        f"Run: pip install -r {shlex.quote(str(requirements))}"
    )
    # argv[0] is "-m" only while `python -m` is still importing the package.
    if sys.argv[:1] == ["-m"]:
        print(f"error: {message}", file=sys.stderr)
        return SystemExit(2)
    return ModuleNotFoundError(message, name=error.name)
