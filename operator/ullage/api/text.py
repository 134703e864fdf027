"""Text as editors, shells and spreadsheets save it."""

UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16le", "utf-16be", "utf-32", "utf-32le", "utf-32be")


def decode_text(data: bytes) -> str:
    """Raises UnicodeDecodeError, a ValueError, for bytes that are not text."""
    return data.decode(encoding_of(data, ("ascii", *UNICODE, "cp1252")))


def encoding_of(data: bytes, candidates: tuple[str, ...]) -> str:
    import chardet  # Only commands that read a file pay for the import.

    found = chardet.detect(
        data, max_bytes=len(data) + 1, include_encodings=candidates, no_match_encoding=None
    )
    return found["encoding"] or "utf-8"
