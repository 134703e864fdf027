import csv
import io
import json
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from samples import gpu_node
from ullage.cli.app import app

MODEL = "Qwen/Qwen3-8B"
LARGE_MODEL = "meta-llama/Llama-3.3-70B-Instruct"
EXAMPLE = Path(__file__).parents[2] / "examples" / "prices.csv"


def ullage(*arguments, stdin=None, columns=80):
    return CliRunner(env={"COLUMNS": str(columns)}).invoke(
        app, list(map(str, arguments)), input=stdin, catch_exceptions=False
    )


def compared(*arguments, prices=None):
    listed = ["--prices", "-"] if prices else []
    result = ullage("compare", *arguments, *listed, "-o", "json", stdin=prices)
    assert result.exit_code in (0, 1), result.output
    return json.loads(result.stdout)


def layouts(report):
    return [(row["replicas"], row["gpusPerReplica"]) for row in report["rows"]]


def saved(tmp_path, *documents):
    path = tmp_path / "objects.yaml"
    path.write_text(yaml.safe_dump_all(documents))
    return path


def manifest(**spec):
    return {
        "apiVersion": "ullage.dev/v1alpha1",
        "kind": "LLMDeployment",
        "metadata": {"name": "chat"},
        "spec": {"model": {"id": MODEL}, "context": {"maxTokens": 6000}} | spec,
    }


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--kv-cache-dtype fp8 --quantization fp8",
        "--reserve 20 --engine-version 0.19.0 --enforce-eager",
        "--concurrency 20",
        "--typical 1k",
        "--min-tokens-per-second 30",
    ],
)
def test_every_cell_is_what_plan_gives(options):
    shared = [MODEL, *options.split()]
    report = compared(*shared, "--gpu", "L4,H100", "--gpus", "1,2", "--context", "2k,32k")
    assert any(cell["fits"] for row in report["rows"] for cell in row["contexts"])
    for row in report["rows"]:
        for cell in row["contexts"]:
            place = ["--gpu", row["gpu"], "--gpus", row["gpusPerReplica"]]
            place += ["--context", cell["contextTokens"]]
            plan = json.loads(ullage("plan", *shared, *place, "-o", "json").stdout)
            assert cell["fits"] == plan["fits"] == (cell["cause"] is None)
            if plan["fits"]:
                held = plan["seats"]["typical" if "--typical" in options else "fullContext"]
                assert cell["seats"] == min(held, plan["maxNumSeqs"]) * row["replicas"]
                for key in ("tokensPerSecondAlone", "tokensPerSecondAtFullLoad"):
                    assert cell[key] == plan["speed"][key]


def test_the_cheapest_seat_of_each_length_is_marked_once():
    report = compared(MODEL, "--prices", EXAMPLE)
    for column in range(len(report["contextTokens"])):
        cells = [(row, row["contexts"][column]) for row in report["rows"]]
        prices = [row["price"] / cell["seats"] for row, cell in cells if cell["fits"]]
        assert [cell["pricePerSeat"] for _, cell in cells if cell["fits"]] == pytest.approx(prices)
        marked = [cell["pricePerSeat"] for _, cell in cells if cell["cheapest"]]
        assert marked == [pytest.approx(min(prices))]


def test_copies_stand_beside_the_sharded_replica_at_the_same_price():
    report = compared(MODEL, "--gpus", "1,2", "--context", "8k", prices="GPU,Price\nH100,3")
    assert layouts(report) == [(1, 1), (1, 2), (2, 1)]
    assert [row["price"] for row in report["rows"]] == [3, 6, 6]


def test_an_instance_is_compared_only_whole():
    report = compared(MODEL, prices="GPU,Count,Instance price\nH100,4,10")
    assert {(row["gpus"], row["price"]) for row in report["rows"]} == {(4, 10)}


def test_instance_types_are_compared_at_their_own_size_and_price():
    report = compared(MODEL, prices="Instance,Price per hour\ng5.xlarge,1\ng5.12xlarge,6")
    offers = {(row["provider"], row["gpus"], row["price"]) for row in report["rows"]}
    assert offers == {("g5.xlarge", 1, 1), ("g5.12xlarge", 4, 6)}
    rows = compared(MODEL, "--gpu", "g5.xlarge,g5.12xlarge")["rows"]
    assert [row["gpus"] for row in rows if row["provider"] == "g5.xlarge"] == [1]


@pytest.mark.parametrize("in_cluster", [False, True])
def test_two_prices_for_one_card_are_told_apart_by_their_lines(in_cluster, tmp_path):
    nodes = ["--nodes", saved(tmp_path, gpu_node("L4"))] if in_cluster else []
    rows = compared(MODEL, "--gpus", "1", *nodes, prices="GPU,Price\nL4,1\nNVIDIA L4,2")["rows"]
    assert [(row["provider"], row["price"]) for row in rows] == [("line 2", 1), ("line 3", 2)]


def test_without_counts_a_large_model_starts_at_the_fewest_gpus_that_fit():
    plan = json.loads(ullage("plan", LARGE_MODEL, "--gpu", "H100", "-o", "json").stdout)
    report = compared(LARGE_MODEL, "--gpu", "H100", "--context", "8k")
    assert layouts(report)[0] == (1, plan["gpu"]["count"])


@pytest.mark.parametrize(
    ("arguments", "reason", "words"),
    [
        (f"{MODEL} --gpu H100 --gpus 3", "InvalidGpuCount", "attention heads"),
        (f"{MODEL} --gpu H100 --context 1m", "ContextTooLong", "allows"),
        (f"{MODEL} --gpu T4 --dtype bf16", "UnsupportedGpu", "compute capability"),
        (f"{MODEL} --gpu L4 --gpus 1 --context 40k", "CacheTooSmall", "hold one"),
        (f"{MODEL} --gpu L40S --gpus 1 --concurrency 900", "TooFewSeats", "concurrency"),
        (f"{MODEL} --gpu L40S --gpus 1 --min-tokens-per-second 900", "TooSlow", "speed"),
        (f"{LARGE_MODEL} --gpu L4 --gpus 1", "WeightsTooLarge", "no memory"),
    ],
)
def test_a_cell_that_cannot_run_names_its_cause(arguments, reason, words):
    cell = compared(*arguments.split())["rows"][0]["contexts"][0]
    assert (cell["fits"], cell["seats"], cell["reason"]) == (False, 0, reason)
    assert words in " ".join(ullage("compare", *arguments.split()).stdout.split())


@pytest.mark.parametrize(("gpus", "exit_code"), [("1", 1), ("1,8", 0)])
def test_the_exit_is_1_only_when_nothing_fits(gpus, exit_code):
    result = ullage("compare", LARGE_MODEL, "--gpu", "H100", "--gpus", gpus)
    assert (result.exit_code, "Nothing fits" in result.stdout) == (exit_code, bool(exit_code))


@pytest.mark.parametrize(
    ("values", "lengths"),
    [
        (["4k,8k"], [4096, 8192]),
        (["8k", "4k", "8192"], [4096, 8192]),
        (["8,192"], [8192]),
        (["4,096, 16,384"], [4096, 16384]),
        (["4096,8192"], [4096, 8192]),
        (["512,1024,8,192"], [512, 1024, 8192]),
        (["4 k 8k"], [4096, 8192]),
        (["128,000"], [128000]),
        (["131,072"], [131072]),
    ],
)
def test_lengths_are_listed_or_repeated(values, lengths):
    options = [f"--context={value}" for value in values]
    assert compared(MODEL, "--gpu", "H100", *options)["contextTokens"] == lengths


def test_ignored_columns_are_named():
    report = compared(MODEL, prices="GPU,Anzahl,Price,Owner\nL40S,8,1,us\n")
    assert report["notes"] == ["These columns of the price list are ignored: 'Anzahl', 'Owner'."]


def test_every_row_of_a_list_is_compared_or_reported():
    prices = "GPU,Price\nL40S,1\nAbacus 9,2\nH100,ask\nA100,3\n"
    report = compared(MODEL, "--gpus", "1", prices=prices)
    assert [row["price"] for row in report["rows"]] == [1, None]
    assert [note[:6] for note in report["notes"]] == ["Line 3", "Line 4", "Line 5"]
    assert "Abacus 9" in ullage("compare", MODEL, "--prices", "-", stdin=prices).stdout
    assert "Abacus 9" in ullage("compare", MODEL, "--prices=-", "-ocsv", stdin=prices).stderr


def test_a_memory_column_tells_the_sizes_of_a_card_apart():
    report = compared(MODEL, "--gpus", "1", prices="GPU,VRAM,Price\nA100,40 GB,1\nA100,80,2")
    assert report["rows"][0]["gpuMemoryBytes"] * 1.9 < report["rows"][1]["gpuMemoryBytes"]


def test_an_unknown_card_is_priced_once_its_memory_is_stated():
    options = ["--gpu", "Abacus 9", "--gpu-memory", "64Gi", "--gpus", "1"]
    [row] = compared(MODEL, *options, prices="GPU,Price\nAbacus 9,2\nL4,1")["rows"]
    assert (row["gpuMemoryBytes"], row["price"]) == (64 * 1024**3, 2)


def test_a_cluster_is_compared_at_the_prices_of_its_cards(tmp_path):
    nodes = saved(tmp_path, gpu_node("L4"), gpu_node("L40S"), gpu_node("H100", 2))
    prices = "GPU,Count,Instance price\nL4,1,1\nH100,8,32\nT4,1,0.3"
    report = compared(MODEL, "--nodes", nodes, "--context", "1k", prices=prices)
    assert {(row["gpu"], row["gpus"], row["price"]) for row in report["rows"]} == {
        ("NVIDIA-H100-80GB-HBM3", 1, 4),
        ("NVIDIA-H100-80GB-HBM3", 2, 8),
        ("NVIDIA-L4", 1, 1),
        ("NVIDIA-L40S", 1, None),
    }
    assert ["L40S" in note for note in report["notes"]] == [True, False]
    assert "'T4' (line 4)" in report["notes"][1]


def test_a_share_of_a_card_costs_its_share(tmp_path):
    labels = {"nvidia.com/gpu.replicas": "2", "nvidia.com/gpu.count": "1"}
    nodes = saved(tmp_path, gpu_node("H100", 2, labels=labels))
    [row] = compared(MODEL, "--nodes", nodes, prices="GPU,Price\nH100,4")["rows"]
    assert (row["shared"], row["price"]) == (True, pytest.approx(2))


def test_a_replica_stays_on_one_node_and_copies_need_not(tmp_path):
    nodes = saved(tmp_path, gpu_node("L4"), gpu_node("H100"))
    report = compared(MODEL, "--nodes", nodes, "--gpu", "h100,T4", "--gpus", "2")
    assert report["notes"] == ["The cluster has no T4 to use."]
    assert [row["contexts"][0]["reason"] for row in report["rows"]] == ["NodeTooSmall", None]


def test_a_manifest_gives_its_settings_but_not_its_own_card_to_others(tmp_path):
    gpu = {"products": ["L4"], "memory": "20Gi", "count": 1, "reservePercent": 30}
    from_file = compared("-f", saved(tmp_path, manifest(gpu=gpu)), "--prices", EXAMPLE)
    from_options = compared(MODEL, "--context", "6000", "--reserve", "30", "--prices", EXAMPLE)
    seats = [
        [[cell["seats"] for cell in row["contexts"]] for row in report["rows"]]
        for report in (from_file, from_options)
    ]
    assert seats[0] == seats[1]


def test_common_cards_have_no_prices():
    rows = compared(MODEL)["rows"]
    assert len({row["gpu"] for row in rows}) > 2
    assert {row["price"] for row in rows} == {None}


@pytest.mark.parametrize("columns", [80, 120])
def test_the_page_keeps_to_the_terminal_and_says_what_its_figures_are(columns):
    options = ["--prices", EXAMPLE, "--context", "1k,2k,4k,8k,16k,32k,64k"]
    page = ullage("compare", MODEL, *options, columns=columns).stdout
    assert max(map(len, page.splitlines())) <= columns
    for words in ("1k tokens", "64k tokens", "Cheapest seat", "memory ceiling", "an estimate"):
        assert words in " ".join(page.split())


def test_names_stay_text_in_a_terminal_and_in_a_spreadsheet():
    prices = "GPU,Price per hour in USD,Provider name\nH100,1,=1+1\nH100,2,[red]x\x1b[2J\0\n"
    arguments = ["compare", MODEL, "--prices", "-", "--gpus", "1", "--context", "8k"]
    assert "[red]x\\x1b[2J" in ullage(*arguments, stdin=prices).stdout
    lines = list(csv.DictReader(io.StringIO(ullage(*arguments, "-o", "csv", stdin=prices).stdout)))
    assert [line["provider"] for line in lines] == ["'=1+1", "[red]x\\x1b[2J\\x00"]


def test_the_keys_of_json_and_csv_are_stable():
    row_keys = "gpu gpuMemoryBytes shared provider gpus replicas gpusPerReplica price"
    cell_keys = (
        "contextTokens fits seats pricePerSeat cheapest tokensPerSecondAlone "
        "tokensPerSecondAtFullLoad reason cause"
    )
    report = compared(MODEL, "--gpu", "H100")
    top_keys = "model engineVersion currency period contextTokens typicalTokens rows notes"
    assert " ".join(report) == top_keys
    assert " ".join(report["rows"][0]) == f"{row_keys} contexts"
    assert " ".join(report["rows"][0]["contexts"][0]) == f"{cell_keys} warnings"
    header = ullage("compare", MODEL, "--gpu", "H100", "-o", "csv").stdout.splitlines()[0]
    assert header.replace(",", " ") == f"{row_keys} currency period {cell_keys}"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", "Give either a model or -f"),
        ("chat.yaml", "ullage compare -f chat.yaml"),
        (f"{MODEL} --context 4,8,32k", "'4' is not from 16"),
        (f"{MODEL} --context 256,512", "one length or several"),
        (f"{MODEL} --context long", "'long' is not a number of tokens"),
        (f"{MODEL} --gpus 1,0", "'0' is not a count"),
        (f"{MODEL} --gpu ,", "empty name"),
        (f"{MODEL} --gpu Abacus", "Abacus"),
        (f"{MODEL} --reserve 200", "--reserve"),
        (f"{MODEL} --engine-version 0.1.0", "0.1"),
        (f"{MODEL} --prices missing.csv", "missing.csv cannot be read"),
        (f"{MODEL} --prices - --nodes -", "Only one of"),
        (f"{MODEL} --price-per gpu", "go with --prices"),
        (f"{MODEL} --prices - --gpu-memory 20Gi", "name the card"),
        (f"{MODEL} --prices -", "No GPU is left to compare. Line 2"),
    ],
)
def test_bad_input_gets_one_message(arguments, words):
    result = ullage("compare", *arguments.split(), stdin="GPU,Price\nAbacus 9,1\n")
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert words in result.stderr
