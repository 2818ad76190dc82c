"""Which Unicode encoding a file has. The compiler asks this of schemas too."""

import codecs
import re

_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def encoding_of(head: bytes) -> str:
    for bom, encoding in _BOMS.items():
        if head.startswith(bom):
            return encoding
    # UTF-16 without a mark: ASCII with a zero after, or before, each character.
    if re.match(rb"([\t-~]\x00){4}", head):
        return "utf-16-le"
    return "utf-16-be" if re.match(rb"(\x00[\t-~]){4}", head) else "utf-8"
