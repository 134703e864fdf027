"""Facts from a repository on the Hugging Face hub, or on a mirror of it."""

import os
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TypeVar

from huggingface_hub import HfApi, ModelInfo, constants, get_session, get_token, hf_hub_url
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import (  # type: ignore[attr-defined]
    build_hf_headers,
    hf_raise_for_status,
    validate_repo_id,
)

from ullage.api.conditions import Reason
from ullage.api.facts import ModelFacts
from ullage.api.refusal import Refusal
from ullage.hub.checkpoint import FileStart, read_checkpoint
from ullage.hub.failures import HubQuery, bad_token, explain, no_such_revision, unreachable
from ullage.models.settings import shown

ANSWER_SECONDS = 8.0
READING_SECONDS = 45.0
_PUBLIC_HUB = "https://huggingface.co"

T = TypeVar("T")


def read_repository(model_id: str, revision: str | None = None) -> ModelFacts:
    """Pin `revision` to a commit, and read that commit's config and weight headers."""
    # Telemetry would cost a request of its own and write to the user's hub cache.
    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        validate_repo_id(model_id)
    except HFValidationError:
        raise Refusal(
            Reason.MODEL_NOT_FOUND,
            f"{shown(model_id)} is not a model id. Write it as OWNER/NAME, such as Qwen/Qwen3-8B.",
        ) from None
    token = _token()
    query = HubQuery(_endpoint(), model_id, revision, has_token=bool(token))

    info = _within(ANSWER_SECONDS, query, lambda: _resolve(query, token))
    if not re.fullmatch(r"[0-9a-f]{7,64}", str(info.sha)):
        raise unreachable(query, "its answer names no commit")
    files = _Commit(
        query=query._replace(revision=info.sha),
        token=token,
        listing=frozenset(sibling.rfilename for sibling in info.siblings or ()),
        deadline=time.monotonic() + READING_SECONDS,
    )
    facts = _within(READING_SECONDS, query, lambda: read_checkpoint(files, "hub"))
    return facts.model_copy(update={"revision": info.sha, "gated": bool(info.gated)})


def _endpoint() -> str:
    endpoint = os.environ.get("HF_ENDPOINT", "").strip().rstrip("/") or _PUBLIC_HUB
    if not re.fullmatch(r"https?://([^\s\[\]]+|\[[0-9a-fA-F:]+\]\S*)", endpoint):
        raise Refusal(
            Reason.HUB_UNREACHABLE, f"HF_ENDPOINT is not a URL. Write it like {_PUBLIC_HUB}."
        )
    return endpoint


def _token() -> str | None:
    try:
        token = get_token()
    except OSError:  # A pod's user often may not look into the home folder.
        return None
    if token and not re.fullmatch(r"[!-~]+", token):
        raise bad_token("The token holds spaces or characters that no token has")
    return token


def _resolve(query: HubQuery, token: str | None) -> ModelInfo:
    try:
        return HfApi(endpoint=query.endpoint, token=token or False).model_info(
            query.model_id, revision=query.revision, timeout=ANSWER_SECONDS
        )
    except Exception as error:  # The HTTP library underneath changes between releases.
        refusal = explain(error, query)
    if refusal.reason == Reason.MODEL_NOT_FOUND and query.revision:
        # Mirrors answer a bare 404 whichever of the two is missing.
        _resolve(query._replace(revision=None), token)
        raise no_such_revision(query)
    raise refusal


def _within(seconds: float, query: HubQuery, work: Callable[[], T]) -> T:
    """Socket timeouts bound neither a name lookup nor an answer that trickles in."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="hub-reader", daemon=True).start()
    try:
        return outcome.result(seconds)
    except TimeoutError as error:
        raise explain(error, query) from None


@dataclass(frozen=True)
class _Commit:
    """The files of one commit, read with range requests."""

    query: HubQuery
    token: str | None = field(repr=False)
    listing: frozenset[str]
    deadline: float

    @property
    def label(self) -> str:
        return self.query.model_id

    def read_start(self, name: str, most_bytes: int) -> FileStart:
        # Among a hundred shards one request may well fail, so a failure gets a second try.
        for _ in range(2):
            try:
                return self._request_start(name, most_bytes)
            except Exception as error:
                refusal = explain(error, self.query)
            if refusal.reason != Reason.HUB_UNREACHABLE:
                break
        if refusal.reason == Reason.MODEL_NOT_FOUND:
            raise unreachable(self.query, f"it lists {shown(name)} but does not serve it")
        raise refusal

    def _request_start(self, name: str, most_bytes: int) -> FileStart:
        self._check_deadline()
        query = self.query
        url = hf_hub_url(query.model_id, name, revision=query.revision, endpoint=query.endpoint)
        headers = build_hf_headers(token=self.token or False)
        headers |= {"Range": f"bytes=0-{most_bytes - 1}", "Accept-Encoding": "identity"}
        with get_session().stream("GET", url, headers=headers, timeout=ANSWER_SECONDS) as response:
            if response.status_code == 416:  # An empty file has no first byte.
                return FileStart(b"", 0)
            hf_raise_for_status(response)
            data = bytearray()
            for chunk in response.iter_bytes():
                self._check_deadline()
                data += chunk
                if len(data) > most_bytes:  # The server ignores ranges.
                    break
            if response.status_code == 206:
                size = response.headers.get("Content-Range", "").rpartition("/")[2]
            else:
                size = response.headers.get("Content-Length", "")
        del data[most_bytes:]
        return FileStart(bytes(data), int(size) if size.isdecimal() else None)

    def _check_deadline(self) -> None:
        if time.monotonic() > self.deadline:
            raise TimeoutError
