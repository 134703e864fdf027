"""What of a log is a user's text, and how much of a free message may be quoted."""

import re

_USER_TEXT = re.compile(
    r"Received request|Generated response|Generated text|input_value=|non-default args"
    r"""|\b(?:[Pp]rompts?|content|messages|inputs?|output|text|body)\\?["']?(?::\s?|=)\\?["'\[{b]"""
)
_PLAIN_WORDS = re.compile(
    r"(?: (?:[A-Za-z][a-z]{0,15}(?:[_-][a-z]{1,15}){0,3}|[A-Z]{2,6}|\(?[0-9]{1,6}\)?)[.,]?(?!\S))"
    r"{0,24}"
)
_BEFORE_A_SECRET = re.compile(r"key|token|secret|passw|bearer|credential|auth|hf_|sk-", re.I)


def without_user_text(text: str) -> str:
    """The text up to where it starts to repeat a request, an answer or the engine's arguments."""
    match = _USER_TEXT.search(text)
    return text[: match.end()] if match else text


def quotable_start(message: str) -> str:
    """The first words of a message, up to anything quoted, coded or named as a secret."""
    match = _PLAIN_WORDS.match(message)
    words = match[0] if match else ""
    secret = _BEFORE_A_SECRET.search(words)
    return words[: words.rfind(" ", 0, secret.start())] if secret else words
