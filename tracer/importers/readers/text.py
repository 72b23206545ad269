"""The one place that knows a file's encoding: UTF-8, 16 or 32, with or without a byte-order mark.

The standard library's test for JSON suits CSV too, because both begin with ASCII characters.
"""

import codecs
import json
from typing import BinaryIO, cast


def text_of(head: bytes) -> str:
    """The start of a file as text, to recognise it by."""
    return head.decode(json.detect_encoding(head), "replace")


def encoding_of(opened: BinaryIO) -> str:
    """The name of a file's codec. The file is left at its start."""
    encoding = json.detect_encoding(opened.read(4))
    opened.seek(0)
    return encoding


def as_utf8(opened: BinaryIO) -> BinaryIO:
    """The file as UTF-8, which the parsers take. One that is so already is not copied."""
    encoding = encoding_of(opened)
    if encoding.startswith("utf-8"):
        return opened
    return cast("BinaryIO", codecs.EncodedFile(opened, "utf-8", encoding, "replace"))
