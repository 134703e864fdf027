import os
import socket
import threading
from dataclasses import replace

import pytest
from huggingface_hub import close_session, constants

from hub_standin import server
from hub_standin.server import CONFIG_8B, Hub, json_file, llama_tensors, serving, sharded


@pytest.fixture(autouse=True)
def closed_endpoint(monkeypatch, tmp_path):
    """No test sees the user's token or proxy, or reaches past loopback."""
    for name in list(os.environ):
        if name.upper().endswith("_PROXY") or name.startswith(("HF_", "HUGGING_FACE_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf-home"))
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "no-token"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    # An empty trust store spares each new session the parsing of every public CA.
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    close_session()
    with socket.socket() as bound_but_not_listening:
        bound_but_not_listening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{bound_but_not_listening.getsockname()[1]}"
        monkeypatch.setenv("HF_ENDPOINT", url)
        yield url
    # A reader that was given up on could otherwise open the next test's session too early.
    for thread in threading.enumerate():
        if thread.name == "hub-reader":
            thread.join()
    close_session()


@pytest.fixture(scope="session")
def repositories():
    return server.repositories()


@pytest.fixture
def hub(monkeypatch, closed_endpoint, repositories):
    own = {name: replace(each, files=dict(each.files)) for name, each in repositories.items()}
    monkeypatch.setattr(server, "repositories", lambda: own)
    with serving(Hub()) as running:
        monkeypatch.setenv("HF_ENDPOINT", running.url)
        yield running


@pytest.fixture
def save():
    """Writes stand-in files to a folder, as sparse files."""

    def save_files(folder, files):
        for name, file in files.items():
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(file.start)
            os.truncate(path, file.size_bytes)
        return folder

    return save_files


@pytest.fixture
def folder_8b(tmp_path, save):
    files = {"config.json": json_file(CONFIG_8B), **sharded(llama_tensors(CONFIG_8B), 4)}
    return save(tmp_path / "model", files)


@pytest.fixture
def weights_8b_bytes():
    """Llama-3.1-8B's parameters, less 256 tokens in the embedding and in the output layer."""
    return 2 * (8_030_261_248 - 2 * 256 * 4096)
