"""What the engine's counts teach about prompts that it has not counted."""

from ullage.gateway.intake.prompts import Prompt

MEDIA_ITEM_TOKENS = 1024
_MEMORY = 0.98
_MAX_TEMPLATE_USES = 4096
# In shorter prompts, the template's tokens drown out those of the text.
_INSTRUCTIVE_BYTES = 512


class Estimator:
    """Sizes a prompt from its bytes, by what the engine has counted so far."""

    def __init__(self) -> None:
        # Decaying sums, in which long prompts weigh most. They start at 4 bytes a token.
        self._seen_bytes = 4096.0
        self._seen_tokens = 1024.0
        self._shortest_tokens: dict[int, int] = {}

    def estimate_tokens(self, prompt: Prompt) -> int:
        if prompt.token_ids is not None:
            return prompt.token_ids
        text_tokens = int(prompt.size_bytes * self._seen_tokens / self._seen_bytes) + 1
        return text_tokens + MEDIA_ITEM_TOKENS * prompt.media_items

    def bound_tokens(self, prompt: Prompt) -> int | None:
        """The most that the prompt takes, media aside. None until its template has been seen.

        What a template adds once (a system prompt, the tools) is no longer than the shortest
        whole prompt that the engine has made with it.
        """
        if prompt.template_use is None:
            return prompt.bound_tokens
        added_tokens = self._shortest_tokens.get(prompt.template_use)
        return None if added_tokens is None else added_tokens + prompt.bound_tokens

    def learn(self, prompts: list[Prompt], tokens: int) -> None:
        """`tokens` is the engine's count of these prompts together."""
        if any(prompt.media_items or prompt.token_ids is not None for prompt in prompts):
            return
        size_bytes = sum(prompt.size_bytes for prompt in prompts)
        if size_bytes >= _INSTRUCTIVE_BYTES:
            self._seen_bytes = self._seen_bytes * _MEMORY + size_bytes
            self._seen_tokens = self._seen_tokens * _MEMORY + tokens

    def learn_template(self, prompt: Prompt, tokens: int) -> None:
        if prompt.template_use is None:
            return
        shortest = self._shortest_tokens.pop(prompt.template_use, tokens)
        # A count above the bound means that the engine has another template by now.
        outdated = not prompt.media_items and tokens > shortest + prompt.bound_tokens
        self._shortest_tokens[prompt.template_use] = tokens if outdated else min(shortest, tokens)
        if len(self._shortest_tokens) > _MAX_TEMPLATE_USES:
            del self._shortest_tokens[next(iter(self._shortest_tokens))]
