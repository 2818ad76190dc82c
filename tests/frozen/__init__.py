"""Checkpoints that every later release must load, with what they predicted.

    python -m tests.frozen

makes those of today's format, unless they exist. Never change one that was released.
"""

from pathlib import Path

FOLDER = Path(__file__).parent
ARGUMENTS = [
    FOLDER / "account.proto",
    *("--target", "plan", "--target", "left", "--target", "spend"),
    *("--as", "position=vector:3", "--as", "steps=sequence"),
]
