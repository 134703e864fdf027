"""The POST routes that may reach the engine."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Route:
    path: str
    name: str
    """Its label in metrics."""
    takes_cache: bool = True
    overflows: bool = False
    """Whether another model, at an OpenAI-compatible endpoint, can answer in its place."""
    anthropic: bool = False
    output_fields: tuple[str, ...] = ()
    """The fields that limit its output, of which the first that is set counts."""


CHAT = Route(
    "/v1/chat/completions",
    "chat",
    overflows=True,
    output_fields=("max_completion_tokens", "max_tokens"),
)
COMPLETIONS = Route("/v1/completions", "completions", overflows=True, output_fields=("max_tokens",))
RESPONSES = Route(
    "/v1/responses", "responses", overflows=True, output_fields=("max_output_tokens",)
)
MESSAGES = Route("/v1/messages", "messages", anthropic=True, output_fields=("max_tokens",))
# Never overflows: another model's vectors cannot be compared with this one's.
EMBEDDINGS = Route("/v1/embeddings", "embeddings")
COUNT_TOKENS = Route("/v1/messages/count_tokens", "count_tokens", takes_cache=False, anthropic=True)
TOKENIZE = Route("/tokenize", "tokenize", takes_cache=False)
DETOKENIZE = Route("/detokenize", "detokenize", takes_cache=False)

ROUTES: Mapping[str, Route] = {
    route.path: route
    for route in (
        CHAT,
        COMPLETIONS,
        RESPONSES,
        MESSAGES,
        EMBEDDINGS,
        COUNT_TOKENS,
        TOKENIZE,
        DETOKENIZE,
    )
}
