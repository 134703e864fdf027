import pytest

from hub_standin import server
from hub_standin.server import TOKEN, TOKEN_WITHOUT_ACCESS, File, Handler, Repository, commit_of
from ullage.api.refusal import Refusal
from ullage.api.units import MIB
from ullage.hub.repository import read_repository

SHARDED = "standin/sharded-8b"


def refusal_of(model_id, revision=None):
    with pytest.raises(Refusal) as raised:
        read_repository(model_id, revision)
    return raised.value


@pytest.mark.parametrize("name", ["sharded-8b", "many-shards-8b", "doubled-8b", "bin-8b"])
def test_one_set_of_weights_is_sized_without_downloading_it(hub, name, weights_8b_bytes):
    facts = read_repository(f"standin/{name}")
    assert (facts.weights_bytes, facts.weights_source) == (weights_8b_bytes, "files")
    assert (facts.source, facts.gated, facts.shape.kv_heads) == ("hub", False, 8)
    assert hub.sent_bytes < 16 * MIB


def test_a_single_file_needs_no_index(hub):
    file = hub.repositories["standin/single-file-1b"].files["model.safetensors"]
    assert read_repository("standin/single-file-1b").weights_bytes == file.zero_bytes


@pytest.mark.parametrize("revision", [None, "v1.0", "refs/pr/1"])
def test_every_file_is_read_at_the_pinned_commit(hub, revision):
    commit = commit_of(SHARDED, revision or "main")
    assert read_repository(SHARDED, revision).revision == commit
    assert all(f"/resolve/{commit}/" in path for path in hub.requests[1:])
    assert read_repository(SHARDED, commit).revision == commit


@pytest.mark.parametrize(("name", "gated"), [("gated-8b", True), ("private-8b", False)])
def test_a_token_opens_a_closed_model_even_with_a_trailing_newline(hub, monkeypatch, name, gated):
    monkeypatch.setenv("HF_TOKEN", f"{TOKEN}\n")
    assert read_repository(f"standin/{name}").gated is gated


@pytest.mark.parametrize(
    ("model", "token", "reason", "words"),
    [
        ("standin/missing", "", "ModelNotFound", "spelling"),
        ("standin/missing", TOKEN, "ModelNotFound", "spelling"),
        ("standin/missing@v1.0", "", "ModelNotFound", "spelling"),
        ("standin/private-8b", "", "ModelNotFound", "private"),
        ("not an id", "", "ModelNotFound", "OWNER/NAME"),
        (f"{SHARDED}@v9", "", "RevisionNotFound", "v9"),
        ("standin/gated-8b", "", "TokenMissing", "tokenSecretRef"),
        ("standin/gated-8b", TOKEN_WITHOUT_ACCESS, "AccessDenied", "Accept its terms"),
        ("standin/gated-8b", "hf_expired", "AccessDenied", "refused the token"),
        ("standin/gated-8b", "hf_pasted twice", "AccessDenied", "spaces"),
        ("standin/rate-limited", TOKEN, "HubRateLimited", "in 30 s"),
        ("standin/failing", TOKEN, "HubUnreachable", "HTTP 503"),
        ("standin/gguf-only", "", "NoWeights", "GGUF"),
    ],
)
def test_a_refusal_names_the_cause_and_never_the_token(
    hub, monkeypatch, model, token, reason, words
):
    monkeypatch.setenv("HF_TOKEN", token)
    refusal = refusal_of(*model.split("@"))
    assert refusal.reason == reason
    assert words in refusal.message
    assert "hf_" not in refusal.message


@pytest.mark.parametrize(
    ("config", "words"), [(File(), "is empty"), (File(b"{", 2**33), "larger than the 4 MiB")]
)
def test_an_empty_or_endless_config_is_refused(hub, config, words):
    hub.repositories[SHARDED].files["config.json"] = config
    assert words in refusal_of(SHARDED).message


def test_a_header_longer_than_the_first_request_is_read_whole(hub):
    file = server.safetensors({f"expert.{number}.weight": [10] for number in range(3000)})
    files = {"config.json": server.json_file(server.CONFIG_1B), "model.safetensors": file}
    hub.repositories["standin/experts"] = Repository(files)
    assert read_repository("standin/experts").weights_bytes == 3000 * 10 * 2


@pytest.mark.parametrize("name", ["sharded-8b", "bin-8b"])
def test_a_mirror_that_ignores_ranges_is_cut_off_early(hub, name, weights_8b_bytes):
    class WholeFiles(Handler):
        def send_file(self, file, headers):
            self.answer(200, headers, file)

    hub.RequestHandlerClass = WholeFiles
    assert read_repository(f"standin/{name}").weights_bytes == weights_8b_bytes
    assert hub.sent_bytes < weights_8b_bytes / 100


def test_a_mirror_with_bare_errors_still_tells_a_missing_revision(hub):
    class BareErrors(Handler):
        def answer(self, status, headers, body=None):
            super().answer(*((404, {}) if status >= 400 else (status, headers, body)))

    hub.RequestHandlerClass = BareErrors
    assert refusal_of(SHARDED, "v9").reason == "RevisionNotFound"
    assert refusal_of("standin/missing", "v9").reason == "ModelNotFound"


def test_one_failed_request_is_tried_again(hub, weights_8b_bytes):
    failures = [502]

    class FailsOnce(Handler):
        def send_file(self, file, headers):
            return self.answer(failures.pop(), {}) if failures else super().send_file(file, headers)

    hub.RequestHandlerClass = FailsOnce
    assert read_repository(SHARDED).weights_bytes == weights_8b_bytes
    assert not failures


def test_a_login_page_in_place_of_the_hub_is_unreachable(hub):
    class Portal(Handler):
        def answer(self, *_):
            super().answer(200, {}, File(b"<html>Sign in</html>"))

    hub.RequestHandlerClass = Portal
    assert refusal_of(SHARDED).reason == "HubUnreachable"


def test_a_closed_port_is_reported_without_the_mirrors_password(monkeypatch, closed_endpoint):
    monkeypatch.setenv("HF_ENDPOINT", closed_endpoint.replace("//", "//me:secret@"))
    refusal = refusal_of(SHARDED)
    assert refusal.reason == "HubUnreachable"
    assert "connection refused" in refusal.message
    assert "secret" not in refusal.message


def test_an_endpoint_without_a_scheme_is_named(monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", "127.0.0.1")
    assert "HF_ENDPOINT is not a URL" in refusal_of(SHARDED).message


def test_requests_go_through_the_proxy(hub, monkeypatch, closed_endpoint):
    monkeypatch.setenv("HF_ENDPOINT", closed_endpoint)
    monkeypatch.setenv("HTTP_PROXY", hub.url)
    assert read_repository(SHARDED).revision == commit_of(SHARDED)
