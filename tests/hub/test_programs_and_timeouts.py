"""The tests that start a process or wait in real time."""

import os
import shutil
import socket
import ssl
import subprocess
import sys
import threading

import pytest
from huggingface_hub import close_session

from hub.test_repository import SHARDED, refusal_of
from hub_standin import server
from hub_standin.server import Handler, commit_of
from ullage.api.facts import FactsReport
from ullage.hub import repository
from ullage.hub.repository import read_repository


def test_the_job_and_the_stand_in_run_as_programs_and_write_only_the_report(tmp_path):
    command = [sys.executable, "-I", "-S", server.__file__, "--host", "127.0.0.1", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as hub:
        try:
            endpoint = f"http://127.0.0.1:{hub.stdout.readline().split()[-1]}"
            arguments = ["--id", "standin/gated-8b", "--revision", "v1.0", "--report", "report"]
            job = subprocess.run(
                [sys.executable, "-m", "ullage.hub.job", *arguments],
                env=os.environ | {"HF_ENDPOINT": endpoint, "HF_TOKEN": server.TOKEN},
                cwd=tmp_path,
                capture_output=True,
                text=True,
            )
        finally:
            hub.terminate()
    assert (job.returncode, job.stderr) == (0, "")
    assert [path.name for path in tmp_path.iterdir()] == ["report"]
    report = FactsReport.model_validate_json(job.stdout)
    assert report.facts.revision == server.commit_of("standin/gated-8b", "v1.0")


def test_a_catalog_id_does_not_load_the_hub_library():
    program = (
        "import sys; from ullage.hub.lookup import lookup_model;"
        "print(lookup_model('Qwen/Qwen3-8B').source, 'huggingface_hub' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "catalog False\n"


def test_a_silent_hub_is_given_up_on(monkeypatch):
    monkeypatch.setattr(repository, "ANSWER_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{silent.getsockname()[1]}")
        assert "did not answer in time" in refusal_of(SHARDED).message


def test_an_answer_that_trickles_in_is_given_up_on(hub, monkeypatch):
    given_up = threading.Event()

    class Trickle(Handler):
        def answer(self, *_):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
            for _ in range(1000):
                if not given_up.wait(0.02):
                    self.wfile.write(b" ")

    hub.RequestHandlerClass = Trickle
    monkeypatch.setattr(repository, "ANSWER_SECONDS", 0.2)
    message = refusal_of(SHARDED).message
    given_up.set()
    assert "did not answer in time" in message


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_a_private_ca_is_trusted_through_ssl_cert_file(monkeypatch, tmp_path):
    certificate, key = tmp_path / "ca.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=a"
    extras = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *extras], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    hub = server.Hub()
    hub.socket = context.wrap_socket(hub.socket, server_side=True)
    monkeypatch.setenv("HF_ENDPOINT", hub.url.replace("http", "https"))

    with server.serving(hub):
        assert "certificate is not trusted" in refusal_of(SHARDED).message
        close_session()
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
        assert "SSL_CERT_FILE names does not exist" in refusal_of(SHARDED).message
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert read_repository(SHARDED).revision == commit_of(SHARDED)
