"""Refusals, in the shape of vLLM's error bodies."""

from typing import Any

SCHEMA_KIND = "Bad Request"


class ApiError(Exception):
    def __init__(
        self,
        message: str,
        param: str | None = None,
        *,
        status: int = 400,
        kind: str = "BadRequestError",
    ) -> None:
        super().__init__(message)
        self.status = status
        self.kind = kind
        self.body: dict[str, Any] = {
            "error": {"message": message, "type": kind, "param": param, "code": status}
        }


def malformed(field: str | None, problem: str) -> ApiError:
    """A body that fails vLLM's schema, as opposed to a value that the engine refuses."""
    location = field and f"body.{field}"
    detail = {"loc": location, "msg": problem} if location else problem
    return ApiError(f"1 validation error:\n  {detail}", location, kind=SCHEMA_KIND)


def engine_dead() -> ApiError:
    message = "The server had an error while processing your request."
    return ApiError(message, status=500, kind="InternalServerError")


def refused(field: str, problem: str, value: int | None = None) -> ApiError:
    shown = "" if value is None else f", value={value}"
    return ApiError(f"{problem} (parameter={field}{shown})", field)
