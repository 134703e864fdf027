import gzip
import json

import pytest

from ullage.api.refusal import Refusal
from ullage.inputs.traces import parse_trace, read_trace
from ullage.simulation.request import Request

EXPECTED = [Request(0, 1200, 7), Request(1.5, 30, 400)]
AZURE = (
    "TIMESTAMP,ContextTokens,GeneratedTokens\n"
    "2023-11-16 18:17:03.2500000,1200,7\n2023-11-16 18:17:04.7500000,30,400\n"
)
HEADER = "time,input_tokens,output_tokens\n"

TABLES = {
    "Azure's": AZURE,
    "CRLF": AZURE.replace("\n", "\r\n"),
    "CR": AZURE.replace("\n", "\r"),
    "tabs": AZURE.replace(",", "\t"),
    "a title and blank rows": f"Export of May\n\n{AZURE},,\n\n",
    "comments": f"# Exported\n# {HEADER}0,1.2E+03,7\n# later\n1.5,30,400\n",
    "unsorted": f"{HEADER}11.5,30,400\n10,1200,7\n",
    "German": "Time;Prompt Tokens;Completion Tokens\n0;1.200;7\n1,5;30;400,0\n",
    "quoted": '"ts", "Request tokens", "Response tokens"\n"0", "1,200", 7\n1.5, 30, 400\n',
    "other columns": "output_len|prompt|arrived_at|prompt_len\n7|hi|0|1200\n400|ho|1.5|30\n",
    "a unit in the name": "time (ms),num_prefill_tokens,num_decode_tokens\n0,1200,7\n1500,30,400\n",
    "date and time apart": "date,time,input,output\n2024-01-31,23:59:59,1200,7\n"
    "2024-02-01,00:00:00.5,30,400\n",
    "JSON Lines in seconds": '{"time": 3, "input_tokens": 1200, "output_tokens": 7}\n'
    '{"time": 4.5, "input_tokens": 30, "output_tokens": 400.0}\n',
}


@pytest.mark.parametrize("text", TABLES.values(), ids=TABLES)
def test_tables_read_alike(text):
    assert parse_trace(text) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_encodings_read_alike(tmp_path, encoding):
    (path := tmp_path / "trace.csv").write_bytes(AZURE.encode(encoding))
    assert read_trace(path) == EXPECTED


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("1.233,25", "1.234,75"),
        ("1700000000", "1700000001.5"),
        ("1700000000000", "1700000001500"),
        ("1700000000000000", "1700000001500000"),
        ("2024-05-01T12:00:00Z", "2024-05-01T14:00:01.5+02:00"),
        ("2024/05/01 12:00:00 UTC", "2024/05/01 07:00:01.5 -0500"),
        ("31.01.2024 23:59:59", "01.02.2024 00:00:00,5"),
        ("1/31/2024 11:59:59 PM", "2/1/2024 12:00:00.5 AM"),
        ("01/02/24 9:00", "01/02/24 9:00:01.5"),
        ("May 1, 2024, 1:00:00 PM", "1 May 2024 13:00:01.5"),
        ("12:00:00", "12:00:01.5"),
    ],
)
def test_times_read_alike(first, second):
    assert parse_trace(f'{HEADER}"{first}",1200,7\n"{second}",30,400') == EXPECTED


def test_mooncake_counts_milliseconds_and_names_blocks():
    rows = [
        {"timestamp": at, "input_length": 1025, "output_length": 5, "hash_ids": [0, at, 9]}
        for at in (0, 3000)
    ]
    requests = parse_trace("\n".join(map(json.dumps, rows)))
    assert requests[1] == Request(3, 1025, 5, (0, 3000, 9))
    assert requests[1].shareable_prefix == (0, 3000)


def test_a_request_without_tokens_counts_as_one_token():
    assert parse_trace(f"{HEADER}0,0,0") == [Request(0, 1, 1)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no requests"),
        (HEADER, "holds no requests"),
        ("\nwhen,size\n1,2", "line 2 does not name a time"),
        (f"{HEADER}0,1,1\n\n1,-5,1", "line 4 has '-5' for input tokens"),
        (f"{HEADER}0,1,1.5", "line 2 has '1.5' for output tokens"),
        (f"{HEADER}0,1,1\n#N/A,1,1", "line 3 has '#N/A' for the time"),
        (f'{HEADER}0,1,1\n"1,500",1,1', "line 3 .* thousands or a fraction"),
        (f"{HEADER}0,1", "line 2 has nothing for output tokens"),
        (f"{HEADER}0,1,200,7", "line 2 has more cells"),
        (f"{HEADER}0,1,1\nnan,1,1", "line 3 has 'nan' for the time"),
        (f"{HEADER}2024-13-01 10:00,1,1", "line 2 has '2024-13-01 10:00' for the time"),
        (f"{HEADER}01/02/2024 10:00,1,1\n01/03/2024 10:00,1,1", "line 3 .* day or month first"),
        (f"{HEADER}\x1b[2J,1,1", r"'\\x1b\[2J'"),
        ('{"time": 0, "input": 1, "output": 1}\n{"time": 1, "inp', "line 2 is not a JSON object"),
        ('{"time": 0, "input": 1, "output": true}', "line 1 has 'True' for output tokens"),
        ('{"time": 0, "input": 1, "output": 1, "hash_ids": ["a"]}', "line 1 has hash_ids"),
        ("[" * 5000, "line 1 is not a JSON object"),
    ],
    ids=lambda text: text[-30:],
)
def test_bad_input_is_refused_with_its_line(text, message):
    with pytest.raises(Refusal, match=message):
        parse_trace(text)


def test_a_missing_or_packed_file_is_refused_by_name(tmp_path):
    path = tmp_path / "trace.csv.gz"
    with pytest.raises(Refusal, match=r"trace\.csv\.gz cannot be read: No such file"):
        read_trace(path)
    path.write_bytes(gzip.compress(AZURE.encode()))
    with pytest.raises(Refusal, match="Unpack it"):
        read_trace(path)
