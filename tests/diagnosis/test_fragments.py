"""Reports that have lost the frames which name the phase outright."""

import pytest

from diagnosis.logs import LOADED, SIZED, diagnose, oom, traceback
from ullage.diagnosis import faults, progress
from ullage.diagnosis.patterns import first_match

LAYER = 'File "/vllm/model_executor/layers/linear.py", line 1, in __init__'
TUNING = "DeepGEMM warmup:  10%|█  | 10/100"


@pytest.mark.parametrize(
    ("lines", "phase"),
    [
        ([LAYER], "weights"),
        ([LOADED, LAYER], "profile"),
        (['File "/vllm/engine/llm_engine.py", line 1, in __init__'], "unknown"),
        (['File "/vllm/model_executor/model_loader/utils.py", line 1, in f'], "weights"),
        (['File "/vllm/v1/worker/gpu_worker.py", line 1, in initialize_from_config'], "kv_cache"),
        (['File "/vllm/v1/executor/abstract.py", line 1, in initialize_from_config'], "unknown"),
        (['File "/vllm/worker/model_runner.py", line 1, in capture'], "graph_capture"),
        (['File "/vllm/v1/engine/core.py", line 1, in step'], "runtime"),
        (['File "/torch/optim/adamw.py", line 1, in step'], "training"),
        (['File "/app/main.py", line 1, in step'], "unknown"),
        (["/lib/torch/autograd/__init__.py in backward(tensors)"], "training"),
        (["File “/vllm/a.py”, line 1, in profile_run"], "profile"),
        (["ERROR Error executing method 'load_model'. This might cause deadlock"], "weights"),
        (["ERROR Exception while processing method determine_num_available_blocks."], "profile"),
        (["INFO Starting profile run for multi-modal models."], "profile"),
        ([SIZED, TUNING], "warmup"),
        ([LOADED, TUNING], "profile"),
        (["Capturing decode CUDA graphs (FULL):  10%"], "graph_capture"),
        (["ERROR Dumping input data for V1 LLM engine"], "runtime"),
    ],
)
def test_a_file_a_workers_report_or_a_lesser_line_names_the_phase(lines, phase):
    assert diagnose([*lines, oom()]).phase == phase


def test_an_oom_on_a_mig_slice_is_known_by_its_failed_assertion():
    error = 'RuntimeError: NVML_SUCCESS == r INTERNAL ASSERT FAILED at "CUDACachingAllocator.cpp"'
    assert diagnose(traceback("capture_model", error)).phase == "graph_capture"


@pytest.mark.parametrize(
    ("function", "phase"), [("shutdown", "unknown"), ("__del__", "unknown"), ("main", "not_memory")]
)
def test_an_error_while_tearing_down_does_not_rule_memory_out(function, phase):
    assert diagnose(traceback(function, "AttributeError: no workers")).phase == phase


@pytest.mark.parametrize(
    ("line", "phase"),
    [
        ("WARNING Sequence group 6 is preempted by PreemptionMode.RECOMPUTE mode", "none"),
        ("nvidia-container-cli: requirement error: unsatisfied condition", "not_memory"),
        ("RuntimeError: FlashAttention only supports Ampere GPUs or newer.", "not_memory"),
        ("ConnectionError: (host='huggingface.co', port=443): Max retries exceeded", "not_memory"),
    ],
)
def test_a_single_line_can_be_enough(line, phase):
    assert diagnose([line]).phase == phase


@pytest.mark.parametrize(
    "table", [faults.FAULTS, faults.DETAILS, progress.STEPS, progress.ENDINGS, progress.TRAFFIC]
)
def test_every_pattern_compiles_and_needs_more_than_its_needle(table):
    assert first_match(table, ",".join(needle for _, needle in table).upper()) is None
