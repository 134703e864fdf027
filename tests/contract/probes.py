"""The requests whose real answers are recorded: name -> (path, body, headers)."""

from contract.engines import CONTEXT_TOKENS, MODEL
from contract.wire import CHAT, COMPLETIONS, HELLO, chat, completion, exactly, token_ids

USAGE = {"stream": True, "stream_options": {"include_usage": True}}
RUNNING_USAGE = {
    "stream": True,
    "stream_options": {"include_usage": True, "continuous_usage_stats": True},
}
LONG_TEXT = "word " * 2 * CONTEXT_TOKENS

PROBES = {
    "health": ("/health",),
    "version": ("/version",),
    "models": ("/v1/models",),
    "unknown route": ("/v1/nothing",),
    "wrong method": (CHAT,),
    "wrong key": ("/v1/models", None, {"Authorization": "Bearer wrong"}),
    "tokenize": ("/tokenize", {"model": MODEL, "prompt": "Once upon a time"}),
    "tokenize chat": ("/tokenize", {"model": MODEL, "messages": HELLO}),
    "tokenize nothing": ("/tokenize", {"model": MODEL, "prompt": ""}),
    "tokenize without key": ("/tokenize", {"prompt": "a"}, {"Authorization": ""}),
    "chat": (CHAT, chat(**exactly(2))),
    "chat without model": (CHAT, {"messages": HELLO, "temperature": 0, **exactly(2)}),
    "chat stream": (CHAT, chat(stream=True, **exactly(2))),
    "chat stream with usage": (CHAT, chat(**USAGE, **exactly(2))),
    "chat stream with running usage": (CHAT, chat(**RUNNING_USAGE, **exactly(2))),
    "completion": (COMPLETIONS, completion(**exactly(2))),
    "completion of two prompts": (COMPLETIONS, completion(prompt=["One", "Two"], **exactly(2))),
    "completion stream": (COMPLETIONS, completion(stream=True, **exactly(2))),
    "completion stream with usage": (COMPLETIONS, completion(**USAGE, **exactly(2))),
    "unknown model": (CHAT, chat(model="other")),
    "broken JSON": (CHAT, '{"model": '),
    "not JSON": (CHAT, chat(), {"Content-Type": "text/plain"}),
    "no messages": (CHAT, {"model": MODEL}),
    "empty messages": (CHAT, chat(messages=[])),
    "no prompt": (COMPLETIONS, {"model": MODEL}),
    "max_tokens as a word": (CHAT, chat(max_tokens="many")),
    "max_tokens of zero": (CHAT, chat(max_tokens=0)),
    "n of zero": (CHAT, chat(n=0)),
    "n with greedy sampling": (CHAT, chat(n=2, max_tokens=1)),
    "stream options without a stream": (CHAT, chat(stream_options={"include_usage": True})),
    "max_tokens above the context": (CHAT, chat(max_tokens=CONTEXT_TOKENS + 1)),
    "max_completion_tokens above the context": (
        CHAT,
        chat(max_completion_tokens=CONTEXT_TOKENS + 1),
    ),
    "chat above the context": (CHAT, chat(messages=[{"role": "user", "content": LONG_TEXT}])),
    "stream above the context": (COMPLETIONS, completion(prompt=LONG_TEXT, stream=True)),
    "prompt as long as the context": (COMPLETIONS, completion(prompt=token_ids(CONTEXT_TOKENS))),
}
