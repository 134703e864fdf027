"""The least that counts as an OpenAI-compatible server, in a thread, with faults to order."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = b'data: {"choices":[{"delta":{"content":"hi"}}]}\n\n'
TEXT_TOKEN = b'data: {"choices":[{"text":"hi"}]}\n\n'
DONE = b"data: [DONE]\n\n"
TEMPLATE_TOKENS, TOKENS_A_WORD = 10, 2


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def answer(self, body, counts=True):
        words = len((body.get("prompt") or body["messages"][0]["content"]).split())
        usage = {
            "prompt_tokens": TEMPLATE_TOKENS + TOKENS_A_WORD * words,
            "completion_tokens": body["max_tokens"],
        }
        last = f"data: {json.dumps({'choices': [], 'usage': usage})}\n\n".encode()
        token = TEXT_TOKEN if "prompt" in body else TOKEN
        self.reply(200, token * body["max_tokens"] + last * counts + DONE)

    def do_GET(self):
        body = self.server.bodies.get(self.path)
        self.reply(200 if body else 404, (body or "").encode())

    def do_POST(self):
        with suppress(ConnectionError, ValueError):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if self.path != self.server.route:
                self.reply(404, b"")
            else:
                self.server.seen.append(body)
                self.server.act(self, body)


def after(good_requests, act):
    return lambda h, body: h.answer(body) if len(h.server.seen) <= good_requests else act(h)


@contextmanager
def scripted(act=Handler.answer, bodies=None, route="/v1/chat/completions"):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.act, server.bodies, server.seen, server.closing = (
        act,
        bodies or {},
        [],
        threading.Event(),
    )
    server.route = route
    server.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        server.closing.set()
        server.shutdown()
        server.server_close()
