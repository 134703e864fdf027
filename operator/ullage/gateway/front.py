"""The front door: which requests get in, who sent them, and how a refusal reads."""

from http import HTTPStatus
from time import monotonic

from aiohttp import hdrs, web
from multidict import CIMultiDict

from ullage.gateway.call import Books, Call, Outcome
from ullage.gateway.dispatch import Dispatcher
from ullage.gateway.fleet import Fleet
from ullage.gateway.headers import (
    API_KEY,
    JSON,
    Headers,
    Received,
    for_browser,
    for_engine,
    offered_keys,
)
from ullage.gateway.intake import ROUTES, Rejection, error_body
from ullage.gateway.keys import ClientKeys, OwnKey, fingerprint
from ullage.gateway.settings import Settings

_MODELS_PATH = "/v1/models"
_METHODS = {**dict.fromkeys(ROUTES, hdrs.METH_POST), _MODELS_PATH: hdrs.METH_GET}
_ROUTE_NAMES = {**{path: route.name for path, route in ROUTES.items()}, _MODELS_PATH: "models"}
_TRY_LATER = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE)


def shutting_down() -> Rejection:
    message = "This gateway is shutting down. Try again."
    return Rejection(HTTPStatus.SERVICE_UNAVAILABLE, "draining", message)


class Front:
    def __init__(
        self,
        books: Books,
        fleet: Fleet,
        dispatcher: Dispatcher,
        client_keys: ClientKeys | None,
        upstream_key: OwnKey | None,
        settings: Settings,
    ) -> None:
        self._model_names = settings.model_names
        self._wakes = settings.queue.wake_seconds is not None
        self._books = books
        self._fleet = fleet
        self._dispatcher = dispatcher
        self._client_keys = client_keys
        self._upstream_key = upstream_key

    async def handle(
        self, request: web.BaseRequest, path: str, too_late: bool
    ) -> web.StreamResponse:
        """`path` is as it was sent. The engine only ever sees one that equals a route's."""
        call = Call(self._books, request, path, ROUTES.get(path))
        try:
            if too_late:
                raise shutting_down()
            return await self._serve(call)
        except Rejection as rejection:
            return self._refuse(call, rejection)
        except ConnectionError:
            # The client has left, so nobody reads this.
            return web.Response(status=HTTPStatus.BAD_REQUEST)
        finally:
            call.close(_ROUTE_NAMES.get(path, "other"))

    async def _serve(self, call: Call) -> web.StreamResponse:
        request, method = call.request, _METHODS.get(call.path)
        if method is None:
            message = f"There is no such route. These are served: {', '.join(_METHODS)}."
            raise Rejection(HTTPStatus.NOT_FOUND, "unknown_route", message)
        if request.method == method:
            client = self._client_of(request.headers)
            if call.route:
                await call.take_in(call.route, client, self._fleet.max_model_len)
                if self._wakes and not call.takes_cache and not self._fleet.open_replicas():
                    await call.wait_for_any_replica(client)
            elif self._model_names and not self._fleet.open_replicas():
                return self._list_models(call)
        elif not _is_preflight(request):
            message = f"{call.path} takes {method} only."
            raise Rejection(HTTPStatus.METHOD_NOT_ALLOWED, "wrong_method", message)
        return await self._dispatcher.serve(call, self._engine_headers(call))

    def _list_models(self, call: Call) -> web.Response:
        """Front ends ask for this all day, which must not keep a model awake."""
        call.outcome = Outcome.SERVED
        models = [
            {"id": name, "object": "model", "created": 0, "owned_by": "vllm"}
            for name in self._model_names
        ]
        headers: Headers = CIMultiDict(call.added_headers | for_browser(call.request.headers))
        return web.json_response({"object": "list", "data": models}, headers=headers)

    def _client_of(self, headers: Received) -> str:
        if self._client_keys is None:
            credential = headers.get(hdrs.AUTHORIZATION) or headers.get(API_KEY)
            return fingerprint(credential)[:8].hex() if credential else "anonymous"
        keys = offered_keys(headers)
        for key in keys:
            if client := self._client_keys.client_with(key):
                return client
        what = "The API key is not valid." if keys else "An API key is needed."
        message = f"{what} Send it as 'Authorization: Bearer KEY' or as 'x-api-key: KEY'."
        raise Rejection(HTTPStatus.UNAUTHORIZED, "invalid_api_key", message)

    def _engine_headers(self, call: Call) -> Headers:
        headers = for_engine(call.request.headers, call.id)
        if self._client_keys or self._upstream_key:
            headers.popall(hdrs.AUTHORIZATION, None)
            headers.popall(API_KEY, None)
        if self._upstream_key and self._upstream_key.authorization:
            headers[hdrs.AUTHORIZATION] = self._upstream_key.authorization
        return headers

    def _refuse(self, call: Call, rejection: Rejection) -> web.Response:
        if call.outcome is not Outcome.FAILED:
            call.outcome = Outcome.REFUSED
        self._books.metrics.refusals.labels(str(rejection.code)).inc()
        headers: Headers = CIMultiDict(call.added_headers | for_browser(call.request.headers))
        if rejection.status in _TRY_LATER:
            gate = self._books.turnstile.gate
            seconds = 1 if rejection.code == "draining" else gate.retry_after_seconds(monotonic())
            headers[hdrs.RETRY_AFTER] = str(seconds)
        elif rejection.status == HTTPStatus.UNAUTHORIZED:
            headers[hdrs.WWW_AUTHENTICATE] = "Bearer"
        elif rejection.status == HTTPStatus.METHOD_NOT_ALLOWED:
            headers[hdrs.ALLOW] = _METHODS[call.path]
        body = error_body(call.route, rejection)
        return web.Response(status=rejection.status, headers=headers, body=body, content_type=JSON)


def _is_preflight(request: web.BaseRequest) -> bool:
    """A browser's question, sent without a key. The engine's --allowed-origins answers it."""
    asks = hdrs.ORIGIN in request.headers and hdrs.ACCESS_CONTROL_REQUEST_METHOD in request.headers
    return asks and request.method == hdrs.METH_OPTIONS
