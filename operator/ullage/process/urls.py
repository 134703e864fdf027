"""What every option that takes a URL asks of it."""

from urllib.parse import urlsplit


def is_http_url(text: str) -> bool:
    """Whether it has a scheme, host and port that a client could connect to."""
    try:
        parts = urlsplit(text)
        (parts.hostname or "").encode("idna")
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
