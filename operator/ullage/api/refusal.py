"""The one error that users are meant to read."""


class Refusal(Exception):
    """Ullage cannot do what was declared.

    `reason` is one CamelCase word: a `Reason` if it can reach a condition. `message` names the
    cause and the fix.
    """

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message


def bad_usage(message: str) -> Refusal:
    return Refusal("InvalidOption", message)
