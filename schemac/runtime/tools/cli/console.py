"""What the commands say besides their results."""

import sys


def say(message: str) -> None:
    """A library call uses `note` or `warn` instead."""
    print(message, file=sys.stderr)
