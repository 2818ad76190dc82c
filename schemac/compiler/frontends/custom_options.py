"""Removing custom options, so that protoc does not need the files that define them."""

import re

_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?\*/|("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|\w+|\S)""",
    re.DOTALL,
)


def without_custom_options(text: str) -> str:
    """Spaces take their place, so that positions and comments stay as they are."""
    tokens = (each for each in _TOKEN.finditer(text) if each[1])
    kept: list[re.Match[str]] = []
    letters = list(text)
    for token in tokens:
        # Only the name of a custom option starts with a bracket in these places.
        if token[1] != "(" or not kept or kept[-1][1] not in ("option", "[", ","):
            kept.append(token)
            continue
        depth = 1
        for last in tokens:
            if not depth and last[1] in ";,]":
                break
            depth += (last[1] in "({[") - (last[1] in ")}]")
        else:
            break
        start, end = token.start(), last.end()
        if last[1] != ",":
            before = kept.pop()
            start = before.start()
            if before[1] == ",":
                end = last.start()
        letters[start:end] = re.sub(".", " ", text[start:end])
    return "".join(letters)
