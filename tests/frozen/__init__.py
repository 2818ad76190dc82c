"""A checkpoint that every later release must load, with what it predicted.

    python -m tests.frozen

makes it again, which is right only until its format has been released. A new format
gets a checkpoint of its own beside this one.
"""

from pathlib import Path

FOLDER = Path(__file__).parent
ARGUMENTS = [
    FOLDER / "account.proto",
    *("--target", "plan", "--target", "left", "--target", "spend"),
    *("--as", "position=vector:3", "--as", "steps=sequence"),
]
