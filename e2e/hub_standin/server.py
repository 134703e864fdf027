"""A stand-in for the Hugging Face hub, on the standard library alone: `python3 FILE --port N`.

Its safetensors files have real headers, and bodies of zeros that exist only when asked for.
"""

import argparse
import contextlib
import hashlib
import json
import math
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import quote, unquote, urlsplit

TOKEN = "hf_standin_granted"
TOKEN_WITHOUT_ACCESS = "hf_standin_not_granted"
TAG = "v1.0"

Shapes = dict[str, list[int]]


@dataclass(frozen=True)
class File:
    start: bytes = b""
    zero_bytes: int = 0

    @property
    def size_bytes(self) -> int:
        return len(self.start) + self.zero_bytes


@dataclass(frozen=True)
class Repository:
    files: dict[str, File] = field(default_factory=dict)
    gated: bool = False
    private: bool = False
    fails_with: int | None = None


def commit_of(model_id: str, revision: str = "main") -> str:
    return hashlib.sha256(f"{model_id}@{revision}".encode()).hexdigest()[:40]


def json_file(content: object) -> File:
    return File(json.dumps(content, indent=2).encode())


def llama_config(layers: int, hidden: int, mlp: int, vocabulary: int) -> dict[str, Any]:
    """Heads of 128 elements, four of them to a KV head."""
    return {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "torch_dtype": "bfloat16",
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": mlp,
        "num_attention_heads": hidden // 128,
        "num_key_value_heads": hidden // 512,
        "vocab_size": vocabulary,
        "max_position_embeddings": 32768,
    }


def llama_tensors(config: dict[str, Any]) -> Shapes:
    hidden, mlp = config["hidden_size"], config["intermediate_size"]
    layer = {
        "input_layernorm": [hidden],
        "self_attn.q_proj": [hidden, hidden],
        "self_attn.k_proj": [hidden // 4, hidden],
        "self_attn.v_proj": [hidden // 4, hidden],
        "self_attn.o_proj": [hidden, hidden],
        "post_attention_layernorm": [hidden],
        "mlp.gate_proj": [mlp, hidden],
        "mlp.up_proj": [mlp, hidden],
        "mlp.down_proj": [hidden, mlp],
    }
    return {
        "model.embed_tokens.weight": [config["vocab_size"], hidden],
        **{
            f"model.layers.{number}.{name}.weight": shape
            for number in range(config["num_hidden_layers"])
            for name, shape in layer.items()
        },
        "model.norm.weight": [hidden],
        "lm_head.weight": [config["vocab_size"], hidden],
    }


def safetensors(tensors: Shapes, dtype: str = "BF16") -> File:
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, shape in tensors.items():
        start, end = end, end + math.prod(shape) * {"F8_E4M3": 1, "BF16": 2, "F32": 4}[dtype]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    encoded = json.dumps(header).encode()
    return File(len(encoded).to_bytes(8, "little") + encoded, end)


def sharded(tensors: Shapes, count: int) -> dict[str, File]:
    names = [f"model-{number + 1:05}-of-{count:05}.safetensors" for number in range(count)]
    file_by_tensor = {tensor: names[place % count] for place, tensor in enumerate(tensors)}
    files = {
        name: safetensors({tensor: tensors[tensor] for tensor in list(tensors)[number::count]})
        for number, name in enumerate(names)
    }
    # Wrong on purpose, in the way that real indexes are: it counts parameters, not bytes.
    metadata = {"total_size": sum(math.prod(shape) for shape in tensors.values())}
    index = json_file({"metadata": metadata, "weight_map": file_by_tensor})
    return {**files, "model.safetensors.index.json": index}


CONFIG_8B = llama_config(layers=32, hidden=4096, mlp=14336, vocabulary=128000)
CONFIG_1B = llama_config(layers=16, hidden=2048, mlp=8192, vocabulary=32000)


def repositories() -> dict[str, Repository]:
    tensors = llama_tensors(CONFIG_8B)
    config = {"config.json": json_file(CONFIG_8B)}
    model = config | sharded(tensors, 4)
    whole = safetensors(tensors)
    opaque = File(b"PK", whole.zero_bytes - 2)
    copies = {
        "consolidated.safetensors": whole,
        "original/consolidated.00.pth": opaque,
        "original/model.safetensors": whole,
        "pytorch_model.bin": opaque,
    }
    small = {
        "config.json": json_file(CONFIG_1B),
        "model.safetensors": safetensors(llama_tensors(CONFIG_1B)),
    }
    pickled = {"pytorch_model.bin": opaque, "training_args.bin": File(b"PK", 5000)}
    return {
        "standin/sharded-8b": Repository(model),
        "standin/many-shards-8b": Repository(config | sharded(tensors, 160)),
        "standin/single-file-1b": Repository(small),
        "standin/doubled-8b": Repository(model | copies),
        "standin/bin-8b": Repository(config | pickled),
        "standin/gated-8b": Repository(model, gated=True),
        "standin/private-8b": Repository(model, private=True),
        "standin/gguf-only": Repository({"model-Q4_K_M.gguf": File(b"GGUF", 2**32)}),
        "standin/rate-limited": Repository(fails_with=429),
        "standin/failing": Repository(fails_with=503),
    }


class Hub(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, host: str = "127.0.0.1", port: int = 0) -> None:
        super().__init__((host, port), Handler)
        self.repositories = repositories()
        self.requests: list[str] = []
        self.sent_bytes = 0

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}"


@contextlib.contextmanager
def serving(hub: Hub) -> Iterator[Hub]:
    threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
    with hub:
        try:
            yield hub
        finally:
            hub.shutdown()


_INFO = re.compile(r"/api/models/(?P<id>[^/]+/[^/]+)(/revision/(?P<revision>[^/]+))?")
_FILE = re.compile(r"/(?P<id>[^/]+/[^/]+)/resolve/(?P<revision>[^/]+)/(?P<name>.+)")


class Handler(BaseHTTPRequestHandler):
    server: Hub

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        self.server.requests.append(url.path)
        asked = _INFO.fullmatch(url.path) or _FILE.fullmatch(url.path)
        if url.path == "/health":
            return self.answer(200, {})
        if not asked:
            return self.answer(404, {})
        model_id, name = asked["id"], unquote(asked.groupdict().get("name", ""))
        repository = self.server.repositories.get(model_id)
        if refusal := self.refusal(repository, wants_file=bool(name)):
            return self.answer(refusal[0], {"X-Error-Code": refusal[1], "Retry-After": "30"})
        assert repository
        commits = {ref: commit_of(model_id, ref) for ref in ("main", TAG, "refs/pr/1")}
        revision = unquote(asked["revision"] or "main")
        commit = commits.get(revision, revision)
        if commit not in commits.values():
            return self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        if not name:
            siblings = [{"rfilename": name} for name in repository.files]
            gated = "manual" if repository.gated else False
            info = {"id": model_id, "sha": commit, "gated": gated, "siblings": siblings}
            return self.answer(200, {"Content-Type": "application/json"}, json_file(info))
        if name not in repository.files:
            return self.answer(404, {"X-Error-Code": "EntryNotFound"})
        file = repository.files[name]
        headers = {"X-Repo-Commit": commit, "ETag": f'"{commit_of(model_id, name)}"'}
        if file.zero_bytes and not url.query:  # The hub sends large files from elsewhere.
            location = f"/{model_id}/resolve/{commit}/{quote(name)}?storage"
            return self.answer(302, headers | {"Location": location})
        return self.send_file(file, headers)

    do_HEAD = do_GET  # noqa: N815

    def refusal(self, repository: Repository | None, *, wants_file: bool) -> tuple[int, str] | None:
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        known = token in (TOKEN, TOKEN_WITHOUT_ACCESS)
        if repository is None or (repository.private and token != TOKEN):
            return 404 if known else 401, "RepoNotFound"
        if repository.gated and wants_file and token != TOKEN:
            return 403 if known else 401, "GatedRepo"
        return (repository.fails_with, "") if repository.fails_with else None

    def send_file(self, file: File, headers: dict[str, str]) -> None:
        wanted = re.fullmatch(r"bytes=([0-9]+)-([0-9]*)", self.headers.get("Range", ""))
        if not wanted:
            return self.answer(200, headers, file)
        first = int(wanted[1])
        end = min(int(wanted[2] or file.size_bytes) + 1, file.size_bytes)
        if first >= end:
            return self.answer(416, headers)
        start = file.start[first:end]
        span = {"Content-Range": f"bytes {first}-{end - 1}/{file.size_bytes}"}
        return self.answer(206, headers | span, File(start, end - first - len(start)))

    def answer(self, status: int, headers: dict[str, str], body: File | None = None) -> None:
        body = body or File()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(body.size_bytes)}).items():
            self.send_header(name, value)
        with contextlib.suppress(ConnectionError):
            self.end_headers()
            if self.command == "HEAD":
                return
            self.server.sent_bytes += self.wfile.write(body.start)
            for left in range(body.zero_bytes, 0, -(2**16)):
                self.server.sent_bytes += self.wfile.write(bytes(min(left, 2**16)))

    def log_message(self, format: str, *args: Any) -> None:
        """Quiet: `Hub.requests` keeps the paths."""


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--host", default="0.0.0.0", help="default: every address, for a pod")
    options = parser.parse_args()
    with Hub(options.host, options.port) as standalone:
        print(f"Serving on port {standalone.server_port}", flush=True)
        standalone.serve_forever()
