"""Text as editors, shells and spreadsheets save it."""

_ENCODINGS = (
    *("utf-8", "utf-8-sig", "cp1252"),
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
)


def decode_text(data: bytes) -> str:
    """Raises UnicodeDecodeError, a ValueError, for bytes that are not text."""
    return data.decode(encoding_of(data))


def encoding_of(data: bytes) -> str:
    """For a stream, which is too long for `decode_text`: give its first bytes."""
    import chardet  # Only commands that read a file pay for the import.

    found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)
    return found["encoding"] or "utf-8"
