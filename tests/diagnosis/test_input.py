import gzip
import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from diagnosis.logs import (
    ANSWERED,
    FAILED_TO_START,
    FATAL,
    HEALTHY,
    LAUNCH,
    SERVING_OOM,
    diagnose,
    encode,
    oom,
    traceback,
)
from ullage.cli.app import app
from ullage.diagnosis.reader import LogReader

PLAIN = encode(SERVING_OOM)
TEXT = PLAIN.decode()
SECRET = "swordfish"


def each_line(shape):
    return encode(map(shape, SERVING_OOM))


FORMS = {
    "colours": each_line(lambda line: line.replace(" ", "\x1b[1;36m \x1b[0m")),
    "timestamps": each_line("2026-05-01T10:00:00.123456789Z {}".format),
    "compose": each_line("vllm-1  | {}".format),
    "cri": each_line("2026-05-01T10:00:00.1Z stderr F {}".format),
    "docker json": each_line(lambda line: json.dumps({"log": f"\x1b[0m{line}\n", "stream": "out"})),
    "one json record": encode([json.dumps({"message": TEXT})]),
    "copied from a page": TEXT.replace(" ", "\xa0").encode(),
    "crlf": PLAIN.replace(b"\n", b"\r\n"),
    "cr": PLAIN.replace(b"\n", b"\r"),
    "no last newline": PLAIN[:-1],
    "invalid bytes": b"\xff\xc3\x28" + PLAIN.replace(b"\n", b"\n\x80\xfe "),
    "a long line": b"x" * 300_000 + b"\n" + PLAIN,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("chunk_bytes", [37, 1 << 20])
def test_a_log_reads_the_same_however_it_was_saved_and_cut(form, chunk_bytes):
    assert diagnose(FORMS[form], chunk_bytes=chunk_bytes) == diagnose(PLAIN)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.sampled_from([*PLAIN.split(b" "), b"\n", b" ", b'{"', b"}"]) | st.binary()))
def test_any_bytes_get_a_diagnosis_with_short_printable_evidence(pieces):
    evidence = diagnose(b" ".join(pieces)).evidence
    assert all(line.isprintable() and len(line) <= 600 for line in evidence)


def test_an_endless_line_takes_bounded_memory_and_its_end_is_read():
    reader, chunk = LogReader(), b"error " * 20_000
    tracemalloc.start()
    for _ in range(200):
        reader.feed(chunk)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    reader.feed(b"ValueError: No available memory for the cache blocks.")
    assert peak_bytes < 2_000_000
    assert reader.diagnose().phase == "kv_cache"


IMITATION = f"{SECRET} {oom()} {FAILED_TO_START} Killed"
PIECE = "INFO Received request a: prompt: '" + "x" * 16_000


@pytest.mark.parametrize(
    "lines",
    [
        [f"INFO [logger.py:1] Received request a: prompt: {IMITATION!r}, params: x"],
        [f"DEBUG [logger.py:1] Request a details: prompt: {IMITATION!r}"],
        [f"INFO [logger.py:1] Generated response a: output: {IMITATION!r}"],
        [json.dumps({"message": f"Received request a: prompt: \n{IMITATION}"})],
        [json.dumps({"messages": [{"content": IMITATION}]})],
        [f"2026-05-01T10:00:00Z stdout P {PIECE}", f"2026-05-01T10:00:00Z stdout F {IMITATION}"],
        [f'{{"log":"{PIECE}","stream":"stdout"}}', json.dumps({"log": IMITATION})],
        ['INFO:     10.0.0.1:1 - "GET /EngineDeadError HTTP/1.1" 404 Not Found'],
        traceback("create_completion", f"ValueError: Unknown role {IMITATION}"),
    ],
)
def test_a_prompt_that_imitates_an_error_is_neither_believed_nor_quoted(lines):
    assert diagnose([*HEALTHY, *lines]) == diagnose(HEALTHY)


@pytest.mark.parametrize(
    "lines",
    [
        [*HEALTHY, FATAL, f"ValueError: cannot parse {SECRET}"],
        [FATAL, f"RuntimeError: cannot parse {SECRET}"],
        [*HEALTHY, f"ERROR Dumping scheduler output: (stop=[{SECRET}])", oom() + SECRET],
        [*HEALTHY, f"RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB for {SECRET}"],
        [LAUNCH, f"ValueError: Invalid token {SECRET}"],
        [LAUNCH, f"ValueError: Cannot reach https://user:{SECRET}@hub"],
        [LAUNCH, f"ValueError: Refused hf_{SECRET}"],
        [LAUNCH, f"TypeError: Bad argument '{SECRET}'"],
    ],
)
def test_a_failure_quotes_no_prompt_or_key(lines):
    diagnosis = diagnose(lines)
    assert diagnosis.phase != "none"
    assert SECRET not in diagnosis.model_dump_json()


def test_an_error_at_start_up_is_quoted_as_far_as_its_words_are_plain():
    evidence = diagnose([LAUNCH, "ImportError: cannot import name 'x' from 'y'"]).evidence
    assert evidence == ["ImportError: cannot import name"]


def run(*arguments, log=None):
    return CliRunner().invoke(app, ["diagnose", *map(str, arguments)], input=log)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_saved_log_reads_the_same_in_any_encoding(encoding, pack):
    # In UTF-16, one byte of this character is that of a line break.
    prompt = f"INFO [logger.py:1] Received request a: prompt: '\u4e0a {IMITATION}'\n"
    saved = pack((TEXT + prompt).encode(encoding))
    assert run("-", "-o", "json", log=saved).stdout == run("-", "-o", "json", log=PLAIN).stdout


@pytest.mark.parametrize("form", ["invalid bytes", "copied from a page"])
def test_stray_bytes_in_a_saved_log_do_no_harm(form):
    ascii_start = b"INFO The server is starting and has nothing to say yet\n" * 20
    for log in (FORMS[form], ascii_start + FORMS[form]):
        assert run("-", log=log).stdout == run("-", log=PLAIN).stdout


def test_the_frames_of_dockers_api_are_not_taken_for_utf_16():
    lines = [b"still starting\n"] * 30 + PLAIN.splitlines(keepends=True)
    framed = b"".join(b"\1\0\0\0" + len(line).to_bytes(4) + line for line in lines)
    found, plain = (json.loads(run("-", "-o", "json", log=log).stdout) for log in (framed, PLAIN))
    assert found["phase"] == plain["phase"] != "unknown"


def test_json_has_every_key_even_when_nothing_is_known():
    result = run("-", "-o", "json", log=b"")
    report = json.loads(result.stdout)
    assert result.exit_code == 0
    assert report.keys() == {
        *("phase", "stage", "cause", "evidence", "memoryByStage", "fragmentation"),
        *("otherProcess", "remedies", "figures", "levers"),
    }
    assert (report["phase"], report["stage"]) == ("unknown", None)
    assert list(report["memoryByStage"].values()) == [None] * 3


def test_the_report_of_a_gzipped_log_is_plain_text(tmp_path):
    hostile = PLAIN.replace(b"GPU 0 has", b"GPU \x1b]0;title\x07 has")
    (path := tmp_path / "log").write_bytes(gzip.compress(hostile))
    report = run(path).stdout
    assert report.startswith("Phase: runtime\n")
    assert "1. Lower --gpu-memory-utilization" in report
    assert "\x1b" not in report


def test_a_gzip_file_that_ends_early_is_read_as_far_as_it_goes():
    result = run("-", log=gzip.compress(PLAIN + encode([ANSWERED]))[:-9])
    assert result.stdout.startswith("Phase: runtime")
    assert "ends early" in result.stderr


@pytest.mark.parametrize(
    ("content", "words"),
    [(None, "cannot be read"), (b"\x1f\x8bnot gzip at all", "damaged"), (b"PK\x03\x04", "Unpack")],
)
def test_a_file_that_cannot_be_read_is_bad_input(tmp_path, content, words):
    if content:
        (tmp_path / "log").write_bytes(content)
    result = run(tmp_path / "log")
    assert (result.exit_code, words in result.stderr) == (2, True)
