"""Everything in the gateway that depends on the JSON shape of a request or its answer."""

from ullage.gateway.intake.answers import TAIL_BYTES, Usage, ends_stream, read_usage, reports_error
from ullage.gateway.intake.counting import Tokenize
from ullage.gateway.intake.examination import Examined, Intake, for_overflow
from ullage.gateway.intake.limits import Limits
from ullage.gateway.intake.rejection import Rejection, error_body, error_event
from ullage.gateway.intake.routes import ROUTES, Route

__all__ = [
    "ROUTES",
    "TAIL_BYTES",
    "Examined",
    "Intake",
    "Limits",
    "Rejection",
    "Route",
    "Tokenize",
    "Usage",
    "ends_stream",
    "error_body",
    "error_event",
    "for_overflow",
    "read_usage",
    "reports_error",
]
