"""Text as editors and shells save it."""

import codecs

# UTF-32 comes first: its little-endian mark starts with that of UTF-16.
_ENCODING_BY_MARK = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def decode_text(data: bytes) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a byte-order mark.

    Raises UnicodeDecodeError, a ValueError, for anything else.
    """
    return data.decode(_encoding_of(data)).lstrip("\ufeff")


def _encoding_of(data: bytes) -> str:
    for mark, encoding in _ENCODING_BY_MARK.items():
        if data.startswith(mark):
            return encoding
    # JSON and YAML open with an ASCII character, so the zeros around it tell the encoding.
    if data[:3] == b"\0\0\0":
        return "utf-32-be"
    if data[1:4] == b"\0\0\0":
        return "utf-32-le"
    if data[:1] == b"\0":
        return "utf-16-be"
    if data[1:2] == b"\0":
        return "utf-16-le"
    return "utf-8"
