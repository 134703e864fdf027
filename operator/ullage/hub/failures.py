"""Why the hub did not answer, in words.

No message quotes an exception or a response, since those can hold the token or a proxy's password.
"""

import os
import socket
import ssl
from typing import NamedTuple
from urllib.parse import urlsplit

from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    OfflineModeIsEnabled,
    RevisionNotFoundError,
)

from ullage.api.conditions import Reason
from ullage.api.refusal import Refusal

_GIVE_TOKEN = "model.tokenSecretRef (on the command line, HF_TOKEN)"


class HubQuery(NamedTuple):
    """What was asked of the hub, as far as a message may repeat it."""

    endpoint: str
    model_id: str
    revision: str | None
    has_token: bool

    @property
    def host(self) -> str:
        return urlsplit(self.endpoint).netloc.rpartition("@")[2]


def unreachable(query: HubQuery, problem: str) -> Refusal:
    return Refusal(
        Reason.HUB_UNREACHABLE,
        f"Cannot read {query.model_id} from {query.host}: {problem}. Check the network, or set a "
        "mirror (HF_ENDPOINT) or a proxy (HTTPS_PROXY). A config.json and the size of the weights "
        "can stand in for the hub.",
    )


def no_such_revision(query: HubQuery) -> Refusal:
    return Refusal(
        Reason.REVISION_NOT_FOUND,
        f"{query.model_id} has no revision {query.revision or 'main'} on {query.host}. Name one "
        "of its branches, tags or commits.",
    )


def bad_token(problem: str) -> Refusal:
    return Refusal(Reason.ACCESS_DENIED, f"{problem}. Put a valid token in {_GIVE_TOKEN}.")


def explain(error: Exception, query: HubQuery) -> Refusal:
    if not isinstance(error, HfHubHTTPError):
        return unreachable(query, _transport_problem(error))
    status = error.response.status_code
    if status == 429:
        wait = error.response.headers.get("Retry-After", "")
        when = f"in {wait} s" if wait.isdecimal() and len(wait) < 7 else "in a few minutes"
        more = "" if query.has_token else f" A token in {_GIVE_TOKEN} raises the limit."
        message = f"{query.host} limits requests. Try again {when}.{more}"
        return Refusal(Reason.HUB_RATE_LIMITED, message)
    if isinstance(error, RevisionNotFoundError):
        return no_such_revision(query)
    if status == 401 and query.has_token:
        return bad_token(f"{query.host} refused the token for {query.model_id}")
    if isinstance(error, GatedRepoError):
        return _gated(query)
    if status == 403:
        return Refusal(
            Reason.ACCESS_DENIED,
            f"{query.host} denies access to {query.model_id}. Check that a mirror or proxy lets "
            f"it through, and that the token in {_GIVE_TOKEN} may read it.",
        )
    if status in (401, 404):
        # The hub does not tell a private repository from a missing one.
        return Refusal(
            Reason.MODEL_NOT_FOUND,
            f"{query.host} has no model {query.model_id}. Check the spelling. A private model "
            f"needs a token that may read it, in {_GIVE_TOKEN}.",
        )
    return unreachable(query, f"it answered with HTTP {status}")


def _gated(query: HubQuery) -> Refusal:
    accept = f"Accept its terms at https://huggingface.co/{query.model_id}"
    if query.has_token:
        return Refusal(
            Reason.ACCESS_DENIED,
            f"{query.model_id} is gated, and the token has no access to it. {accept}, and allow "
            "the token to read gated repositories.",
        )
    return Refusal(
        Reason.TOKEN_MISSING,
        f"{query.model_id} is gated and needs a token. {accept}, and put a token in {_GIVE_TOKEN}.",
    )


_PROBLEM_BY_CAUSE: dict[type[BaseException], str] = {
    OfflineModeIsEnabled: "HF_HUB_OFFLINE is set",
    ssl.SSLCertVerificationError: "its certificate is not trusted (SSL_CERT_FILE names the CAs)",
    ssl.SSLError: "TLS failed (check the address, and the CAs in SSL_CERT_FILE)",
    FileNotFoundError: "the file that SSL_CERT_FILE names does not exist",
    socket.gaierror: "the name does not resolve",
    TimeoutError: "it did not answer in time",
}


def _transport_problem(error: BaseException) -> str:
    cause: BaseException | None = error
    while cause:
        for kind, problem in _PROBLEM_BY_CAUSE.items():
            if isinstance(cause, kind):
                return problem
        if isinstance(cause, OSError) and cause.errno:
            return os.strerror(cause.errno).lower()
        cause = cause.__cause__ or cause.__context__
    return f"the request failed with {type(error).__name__}"
