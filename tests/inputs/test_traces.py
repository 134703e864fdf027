import gzip
import json

import pytest

from ullage.api.refusal import Refusal
from ullage.inputs.files import read_text
from ullage.inputs.traces import TraceOptions, load_trace, read_trace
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
    "a duration beside the time": "timestamp,request_time,time,input_tokens,output_tokens\n"
    "0,9.1,9.1,1200,7\n1.5,2.2,2.2,30,400\n",
    "characters beside the tokens": "time,input_tokens,output_tokens,response_length\n"
    "0,1200,7,28\n1.5,30,400,1600\n",
    "three decimals": f"{HEADER}0.000,1200.000,7.000\n1.500,30.000,400.000\n",
    "one cell with three decimals": "time_ms,input,output\n0,1200,7\n1500,30,400.000\n",
    "thousands that only whole tokens show": "time_ms;input;output\n0;1.200;7\n1500;30;400\n",
    "milliseconds from a large origin": "timestamp_ms,isl,osl\n2e9,1200,7\n2000001500,30,400\n",
    "joined files and a total": f"{HEADER}0,1200,7\n{HEADER}1.5,30,400\nTotal,1230,407\n",
    "a prompt over several lines": 'prompt,time,input_tokens,output,x\n"# a\n# b, c",0,1200,7\n'
    "# d,1.5,30,400,\n",
    "tokens first": "ts,tokens_in,tokens_out,response_length\n0,1200,7,28\n1.5,30,400,9\n",
    **{
        names: f"time,{names}\n0,1200,7\n1.5,30,400\n"
        for names in ("prompt,response", "context,generated", "prefill,decode", "n_input,n_output")
    },
    "days in a column": "Day,Time,input,output\n2024-01-30,23:59:59,1200,7\n"
    "2024-01-31,00:00:00.5,30,400\n",
    "other separators in a heading": "ts,input,output,ok|ms; p50\n0,1200,7,1\n1.5,30,400,1\n",
    "text after a quote": 'ts\tinput\toutput\tx\n0\t1200\t7\t"A" b\n1.5\t30\t400\t"C" d\n',
    "padded quotes": '"ts" , "input" , "output"\n"0" , 1200 , 7\n"1.5" , 30 , 400\n',
    "a column without a heading": "ts,input,output,\n0,1200,7,slow\n1.5,30,400,\n",
    "a JSON array": '[\n  {\n    "time": 3, "input": 1200,\n    "output": "7"\n  },\n'
    '  {"output": 400, "input": 30, "time": 4.5}\n]\n',
    "JSON Lines in seconds": '{"time": 3, "input_tokens": 1200, "output_tokens": 7}\n'
    '{"time": 4.5, "input_tokens": 30, "output_tokens": 400.0}\n',
}


@pytest.fixture
def load(tmp_path):
    def from_text(text, **options):
        (path := tmp_path / "trace").write_bytes(text.encode())
        return load_trace(str(path), TraceOptions(**options))

    return from_text


@pytest.mark.parametrize("text", TABLES.values(), ids=TABLES)
def test_tables_read_alike(load, text):
    assert load(text).requests == EXPECTED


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
        ("May 31, 2024 @ 23:59:59.000", "Jun 1, 2024 @ 00:00:00.500"),
        ("31/May/2024:14:00:00 +0000", "31/May/2024:16:00:01.5 +0200"),
        ("12:00:00", "12:00:01.5"),
        ("23:59:59", "00:00:00.5"),
        ("11:59:59 PM", "12:00:00.5 AM"),
        ("2024/05/01 23:59:59", "2024/05/02 00:00:00.5"),
        ("Sun, 31 Mar 2024 01:59:59 GMT+1", "Sun, 31 Mar 2024 03:00:00.5 GMT+2"),
    ],
)
def test_times_read_alike(load, first, second):
    assert load(f'{HEADER}"{first}",1200,7\n"{second}",30,400').requests == EXPECTED


def test_mooncake_counts_milliseconds_and_names_blocks(load):
    rows = [
        {"timestamp": at, "input_length": 1025, "output_length": 5, "hash_ids": [0, at, 9]}
        for at in (0, 3000)
    ]
    requests = load("\n".join(map(json.dumps, rows))).requests
    assert requests[1] == Request(3, 1025, 5, (0, 3000, 9))
    assert requests[1].shareable_prefix == (0, 3000)


def test_a_request_without_tokens_counts_as_one_token(load):
    assert load(f"{HEADER}0,0,0").requests == [Request(0, 1, 1)]


def test_many_requests_may_all_come_at_zero(load):
    assert load(HEADER + "0,1,1\n" * 50).requests == [Request(0, 1, 1)] * 50


def times(*cells):
    return HEADER + "".join(f'"{cell}",1,1\n' for cell in cells)


@pytest.mark.parametrize(
    ("text", "message", "options", "seconds"),
    [
        (
            times(45425.5, 45425.75),
            "line 2: .*'45425.5'.*--time-unit",
            {"time_unit": "days"},
            21600,
        ),
        (times(45425.5, 45425.75), "a spreadsheet's days", {"time_unit": "s"}, 0.25),
        (times(0.5, 0.75), "a spreadsheet's days", {"time_unit": "days"}, 21600),
        (times(10**14, 10**14 + 10**9), "no clear unit.*--time-unit", {"time_unit": "ns"}, 1),
        (times(0, "1,500"), "line 3: '1,500'.*--decimal-mark", {"decimal_mark": ","}, 1.5),
        (times(0, "1,500"), "1500 or 1.5000", {"decimal_mark": "."}, 1500),
        ("time;input;output\n0;1;1\n9;2.000;1", "line 3: '2.000'", {"decimal_mark": ","}, 9),
        (
            times("01/02/2024 10:00", "01/03/2024 10:00"),
            "line 3: '01/03/2024 10:00'.*--day-first or --month-first",
            {"day_first": False},
            86_400,
        ),
        ("ts\tinput\toutput\n0\t500\t1\n9\t2.000\t1", "'2.000'", {"decimal_mark": ","}, 9),
        (times("01. 02. 2024 9:00", "02. 02. 2024 9:00"), "the month", {"day_first": True}, 86_400),
        (
            '{"timestamp": 0, "input_length": 1, "output_length": 1}\n'
            '{"timestamp": 2.5, "input_length": 1, "output_length": 1}',
            "no clear unit.*--time-unit",
            {"time_unit": "s"},
            2.5,
        ),
        (
            "sent,time_ms,input,output\n1 May 2024 10:00,9,1,1\n1 May 2024 10:01,2,1,1",
            "'sent' and 'time_ms'.*--time-column",
            {"time_column": "sent"},
            60,
        ),
        (
            "ts,input,output,response_length\n0,1,1,4\n3,1,1,4",
            "'output' and 'response_length'.*--output-column",
            {"output_column": "output"},
            3,
        ),
        (
            "ts,request_length,usage.prompt_tokens,output\n0,4,1,1\n3,4,1,1",
            "'request_length' and 'usage.prompt_tokens'.*--input-column",
            {"input_column": "request_length"},
            3,
        ),
        (times("1.2.24 10:00", "2.2.24 10:00"), "day or the month", {"day_first": True}, 86_400),
        (
            "timestamp,created_at,input,output\n0,0,1,1\n5,7,1,1",
            "line 1: 'timestamp' and 'created_at'.*--time-column",
            {"time_column": "Created at"},
            7,
        ),
        (
            "date,time,input,output\n2024-05-01 10:00,9,1,1\n2024-05-01 10:01,2,1,1",
            "'date' and 'time'.*--time-column",
            {"time_column": "date"},
            60,
        ),
        (
            "Export,May\nsent_ms,input,output\n0,1,1\n2000,1,1",
            "line 2: no column holds the time among 'sent_ms', 'input'.*--time-column",
            {"time_column": "sent_ms"},
            2,
        ),
    ],
)
def test_what_is_ambiguous_is_refused_until_an_option_settles_it(
    load, text, message, options, seconds
):
    with pytest.raises(Refusal, match=message):
        load(text)
    assert load(text, **options).requests[-1].arrival_seconds == seconds


def test_a_command_without_the_options_is_told_only_how_to_change_the_file(tmp_path):
    (path := tmp_path / "trace.csv").write_text("time,input_tokens,prompt_tokens,output\n0,1,1,1")
    with pytest.raises(Refusal, match=r"could each hold input tokens\. Rename one\.$"):
        read_trace(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        (HEADER, "no requests"),
        ("\nwhen,size\n1,2", "line 2: no column holds the time"),
        (f"{HEADER}0,1,1\n\n1,-5,1", "line 4: '-5' is not a number of tokens"),
        (f"{HEADER}0,1,1.5", "line 2: '1.5' is not a number of tokens"),
        (f"{HEADER}0,415.333,73.125", "line 2: '415.333' is not a number of tokens"),
        (times(0, "#N/A"), "line 3: '#N/A' is not a time"),
        (f"{HEADER}0,1", "line 2: '' is not a number of tokens"),
        (f"{HEADER}0,1,200,7", "line 2: more cells"),
        (f'{HEADER}0,1,1\n"1,1,1\n2,1,1', "line 3: not valid CSV"),
        (times(0, "nan"), "line 3: 'nan' is not a time"),
        (times("2024-13-01 10:00"), "line 2: '2024-13-01 10:00' is not a time"),
        (times("13/01/2024 10:00", "01/14/2024 10:00"), "line 3: .* is not a time"),
        (times("2024-05-01", "2024-05-02"), "line 2: '2024-05-01' is not a time"),
        (times("2024-05-01 10:00 CST"), "the time zone 'CST'"),
        (times(*["1.71561E+12"] * 50, "1.71562E+12"), "the same time, such as '1.71561E"),
        (times(*[45425] * 50), "the same time"),
        ("on,time,input,output\n2024-05-01,10:00,1,1", "'on' and 'time'"),
        ("day,time,input,output\nMonday,10:00,1,1", "'day' and 'time'"),
        ("ts,input,output,\n0,1,200,7", "line 2: more cells"),
        ('ts,input,output,x\n0,1,1,"a\n1,1,1,b\n2,1,1,"c" d', "line 2: not valid CSV"),
        (times("00:09.4", "00:11.2"), "'00:09.4' is not a time"),
        (times("00:00:01", "00:00:05", "23:59:58"), "line 4: '23:59:58' has no date"),
        (times("2024-05-01 12:00:00", "12:00:01"), "line 3: '12:00:01' is not a time"),
        (times("5/31/2024 10:00:75"), "is not a time"),
        (f"{HEADER}\x1b[2J,1,1", r"'\\x1b\[2J'"),
        ('{"time": 0, "input": 1, "output": 1}\n{"time": 1, "inp', "not valid JSON at line 2"),
        ('{"time": 0, "input": 1, "output": 1}\n7', "line 2: not a JSON object"),
        ('{"time": 0, "input": 1, "output": true}', "line 1: 'True' is not a number of tokens"),
        ('{"time": 0, "input": 1, "output": 1, "hash_ids": ["a"]}', "line 1: hash_ids"),
        ('{"time":' + "[" * 5000, "line 1: .*nested too deeply"),
    ],
    ids=lambda text: text[-30:],
)
def test_bad_input_is_refused_with_its_line(load, text, message):
    with pytest.raises(Refusal, match=message):
        load(text)


@pytest.mark.parametrize("ending", ["\n", "\r", "\r\n"])
def test_the_limit_counts_lines_with_any_ending(tmp_path, ending):
    (path := tmp_path / "trace.csv").write_bytes(f"a{ending}".encode() * 4)
    assert read_text(str(path), 100, most_lines=4)
    with pytest.raises(Refusal, match="more than 3 lines"):
        read_text(str(path), 100, most_lines=3)


def test_a_missing_or_packed_file_is_refused_by_name(tmp_path):
    path = tmp_path / "trace.csv.gz"
    with pytest.raises(Refusal, match=r"trace\.csv\.gz cannot be read: No such file"):
        read_trace(path)
    path.write_bytes(gzip.compress(AZURE.encode()))
    with pytest.raises(Refusal, match="Unpack it"):
        read_trace(path)
