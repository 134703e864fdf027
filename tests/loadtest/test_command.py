import json

import pytest
from typer.testing import CliRunner

from loadtest.scripted_server import TOKEN, after, scripted
from ullage.cli.app import app

QUICK = ["--users=1,2", "--step-seconds=0.2", "--input-tokens=64", "--output-tokens=4"]
LENIENT = ["--target-first-token-seconds=60", "--target-tokens-per-second=0", "--output=json"]
LONG = "--step-seconds=60"
PROBES = 3


def run(url, *flags, key=None):
    arguments = ["loadtest", url, *QUICK, *LENIENT, *flags]
    result = CliRunner().invoke(app, arguments, env={"ULLAGE_API_KEY": key})
    return result, json.loads(result.stdout or "null")


def test_a_strict_server_that_counts_nothing_is_measured_and_the_rest_is_null():
    def strict(handler, body):
        if body.keys() - {"model", "messages", "stream", "max_tokens"}:
            return handler.reply(400, b'{"error":{"message":"unknown field"}}')
        return handler.answer(body, counts=False)

    with scripted(strict, {"/v1/models": '{"data":[{"id":"m","max_model_len":-1}]}'}) as server:
        result, report = run(server.url + "/v1/")
    assert (result.exit_code, report["verdict"]["mostUsers"]) == (0, 2)
    assert report["totals"]["meanOutputTokens"] == 4
    for missing in ("meanInputTokens", "peakKvOccupancy", "preemptions", "ooms", "gpuUsedBytes"):
        assert report["steps"][0][missing] is None
    assert any("rejects ignore_eos" in note for note in report["notes"])


def test_a_model_without_chat_is_driven_through_completions():
    with scripted(route="/v1/completions") as server:
        _, report = run(server.url, LONG, "--max-requests=20")
    assert report["ending"] == "requestLimit"
    assert len(server.seen[-1]["prompt"].split()) == (64 - 10) / 2
    assert any("went to /v1/completions" in note for note in report["notes"])


@pytest.mark.parametrize(("prefix_tokens", "beginnings"), [(0, 20), (32, 2)])
def test_prompts_have_their_length_and_share_only_what_was_asked(prefix_tokens, beginnings):
    prompts = []
    for _ in range(2):
        with scripted() as server:
            _, report = run(
                server.url, LONG, "--max-requests=13", f"--shared-prefix={prefix_tokens}"
            )
        assert (report["ending"], len(server.seen)) == ("requestLimit", 13)
        prompts += [body["messages"][0]["content"].split() for body in server.seen[PROBES:]]
    assert {len(words) for words in prompts} == {(64 - 10) / 2}
    assert len({tuple(words[:16]) for words in prompts}) == beginnings


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda h: h.reply(500, b'{"error":{"message":"no sk-secret"}}'), "500 no [key]"),
        (lambda h: h.reply(200, TOKEN), "the stream ended before its answer did"),
    ],
)
def test_a_failing_server_ends_the_test_and_the_key_is_never_shown(fault, words, monkeypatch):
    monkeypatch.setattr("ullage.loadtest.users._FIRST_PAUSE_SECONDS", 0.001)
    with scripted(after(PROBES, fault)) as server:
        result, report = run(server.url, LONG, "--keep-going", key="sk-secret")
    assert (result.exit_code, report["ending"]) == (1, "serverFailed")
    assert report["steps"][0]["errorCounts"] == {words: 5}
    assert report["verdict"]["ceiling"] == "errors"
    assert words in report["verdict"]["ceilingEvidence"]
    assert "sk-secret" not in result.output


def test_a_key_file_gives_its_first_key(tmp_path):
    keys = tmp_path / "keys"
    keys.write_text("# For the test\r\nsk-first\r\nsk-second\r\n", encoding="utf-8-sig")
    sent = []

    def refuse(handler):
        sent.append(handler.headers["Authorization"])
        handler.reply(401, b"{}")

    with scripted(after(0, refuse)) as server:
        run(server.url, f"--api-key-file={keys}")
    assert sent == ["Bearer sk-first"]


def test_a_step_that_would_pass_the_time_limit_is_not_begun(tmp_path):
    html = tmp_path / "report.html"
    with scripted() as server:
        result, report = run(server.url, LONG, "--max-seconds=60.0001", f"--html={html}")
    assert (result.exit_code, report["ending"], report["steps"]) == (1, "timeLimit", [])
    assert (len(server.seen), html.exists()) == (PROBES, True)


def test_a_refused_user_waits_as_long_as_told():
    with scripted(after(PROBES, lambda h: h.reply(429, b"full", Retry_After="600"))) as server:
        _, report = run(server.url, "--users=3", "--step-seconds=0.5")
    assert len(server.seen) == PROBES + 3
    assert report["steps"][0]["misses"] == ["3 refusals"]
    assert "Every request was refused" in report["verdict"]["advice"]


@pytest.mark.parametrize(
    ("act", "flags", "message"),
    [
        (lambda h: h.reply(401, b"{}"), [], "ULLAGE_API_KEY"),
        (lambda h: h.server.closing.wait(), ["--timeout-seconds=0.1"], "no token for 0.1 s"),
        (lambda h: h.reply(200, b"{}", Content_Type="application/json"), [], "not a stream"),
    ],
)
def test_a_server_that_fails_its_first_request_is_bad_input(act, flags, message):
    with scripted(after(0, act)) as server:
        result, _ = run(server.url, *flags)
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--html=/nonexistent/report.html", "Cannot write --html"),
        ("--users=1,two", "not a list of numbers"),
        ("--users=0", "from 1 to"),
        ("--step-seconds=nan", "--step-seconds must be"),
        ("--mix=1:2", "both set the lengths"),
        ("--shared-prefix=64", "must be shorter"),
        ("--input-tokens=1k", "context of 512"),
        ("--namespace=x", "not for a URL"),
        ("--reserve=5", "needs --agent-url"),
        ("--metrics-url=http://me:secret@127.0.0.1", "no password"),
        ("--api-key-file=/nonexistent", "/nonexistent cannot be read"),
    ],
)
def test_bad_input_is_refused_before_any_load(flag, message):
    with scripted(bodies={"/v1/models": '{"data":[{"id":"m","max_model_len":512}]}'}) as server:
        result, _ = run(server.url, flag)
    assert (result.exit_code, server.seen) == (2, [])
    assert message in result.stderr


def test_a_trace_gives_the_lengths_and_an_agent_the_memory(tmp_path):
    trace = tmp_path / "trace.csv"
    trace.write_text("timestamp,input_tokens,output_tokens\n0,40,2\n1,80,6\n2,9000,7\n")
    memory = {"totalBytes": 100, "usedBytes": 97, "freeBytes": 3, "unattributedBytes": 97}
    bodies = {
        "/v1/models": '{"data":[{"id":"m","max_model_len":512}]}',
        "/report": json.dumps(
            {"state": "Ok", "gpus": [{"index": 0, "state": "Ok", "memory": memory}]}
        ),
    }
    with scripted(bodies=bodies) as server:
        flags = [f"--trace={trace}", f"--agent-url={server.url}", "--users=1", "--step-seconds=0.5"]
        result = CliRunner().invoke(app, ["loadtest", server.url, *flags, *LENIENT])
    report = json.loads(result.stdout)
    assert {body["max_tokens"] for body in server.seen} == {2, 6}
    assert any("1 of the trace's 3" in note for note in report["notes"])
    assert report["verdict"]["reserveHeld"] is False
    assert [change["value"] for change in report["verdict"]["changes"]] == [17]


def test_a_gateways_own_metrics_count_beside_named_ones_and_stand_in_for_engines():
    figures = {"queued_requests": 2, "replica_booked_tokens": 30, "replica_cache_tokens": 100}
    metrics = "".join(f"ullage_gateway_{name} {value}\n" for name, value in figures.items())
    with scripted(bodies={"/metrics": metrics}) as server:
        flags = ["--max-requests=1", f"--metrics-url={server.url}/gone"]
        _, report = run(server.url, *flags)
    assert report["subject"]["kvCacheTokens"] == 100
    assert any("/gone could not be read (status 404)" in note for note in report["notes"])
    assert any("No engine's metrics were read" in note for note in report["notes"])
