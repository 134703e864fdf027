import json

import pytest

from ullage.api.gateway import RequestLimits
from ullage.gateway.intake import ROUTES, Intake, Limits, Rejection

PATHS = {route.name: route for route in ROUTES.values()}


class Desk:
    """An intake before an engine that makes a token of each word, and 10 of its template."""

    def __init__(self, max_input=None, max_output=None, context=1000, **request_limits):
        self.context = context
        self.asked = []
        self.up = True
        self.template_tokens = 10
        limits = Limits(max_input, max_output, RequestLimits(**request_limits))
        self.intake = Intake(limits, self._tokenize, self._count_message_tokens)

    async def examine(self, route, body):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        return await self.intake.examine(PATHS[route], body, "client", self.context)

    async def refusal(self, route, body):
        with pytest.raises(Rejection) as raised:
            await self.examine(route, body)
        assert raised.value.status == 400
        return raised.value

    async def _tokenize(self, body):
        self.asked.append(request := json.loads(body))
        return json.dumps({"count": self._count(request)}).encode() if self.up else None

    async def _count_message_tokens(self, body):
        self.asked.append(request := json.loads(body))
        return json.dumps({"input_tokens": self._count(request)}).encode() if self.up else None

    def _count(self, request):
        if "prompt" in request:
            return words(request["prompt"])
        rendered = [request.get(name) for name in ("messages", "system", "tools")]
        return self.template_tokens + words([*rendered, request.get("chat_template_kwargs")])


def words(value):
    if isinstance(value, str):
        return len(value.split())
    if isinstance(value, list):
        return sum(map(words, value))
    if not isinstance(value, dict):
        return 0
    if "image_url" in value:
        return 50
    unread = ("role", "type", "reasoning_content")
    return sum(words(member) for name, member in value.items() if name not in unread)


@pytest.fixture
def desk():
    return Desk
