import pytest

from diagnosis.logs import FATAL, HEALTHY, LOADED, SERVING_OOM, SIZED, diagnose, oom, traceback
from ullage.api.units import GIB, MIB


def test_the_figures_are_those_of_the_log():
    diagnosis = diagnose(SERVING_OOM)
    assert diagnosis.figures.to_json() == {
        "totalBytes": 24 * GIB,
        "freeBytes": 256 * MIB,
        "requestedBytes": 512 * MIB,
        "weightsBytes": 15.25 * GIB,
        "kvCacheBytes": 4.5 * GIB,
    }
    assert diagnosis.memory_by_stage.to_json() == {
        "beforeLaunchBytes": 0.5 * GIB,
        "afterWeightsBytes": 15.75 * GIB,
        "atFailureBytes": 23.75 * GIB,
    }


@pytest.mark.parametrize(
    ("line", "gib"),
    [
        ("INFO Available KV cache memory: 3.25 GiB", 3.25),
        ("INFO Available KV cache memory: 6.0 GiB", 4.5),
        ("INFO Available KV cache memory: -1.5 GiB", 0),
        ("INFO Extended KV cache to 900 blocks (7.00 GiB).", 7),
    ],
)
def test_the_cache_is_the_smallest_ranks_unless_it_was_sized_again(line, gib):
    assert diagnose([LOADED, SIZED, line]).figures.kv_cache_bytes == gib * GIB


@pytest.mark.parametrize(
    ("functions", "first_lever"),
    [
        ("load_model", None),
        ("profile_run _dummy_run", "maxNumBatchedTokens"),
        ("profile_run _dummy_sampler_run", "maxNumSeqs"),
        ("initialize_kv_cache", "gpuMemoryUtilization"),
        ("capture_model", "gpuMemoryUtilization"),
        ("_dummy_sampler_run", "maxNumSeqs"),
        ("execute_model _get_prompt_logprobs_dict", "maxNumBatchedTokens"),
        ("execute_model _forward_decode", "maxNumSeqs"),
        ("backward", None),
    ],
)
def test_each_phase_has_its_first_lever(functions, first_lever):
    diagnosis = diagnose(traceback(functions))
    assert next(iter(diagnosis.levers), None) == first_lever
    assert diagnosis.remedies


def test_training_is_told_of_batches_or_of_the_optimizer():
    assert "micro-batch" in diagnose(traceback("train backward")).remedies[0]
    assert "optimizer" in diagnose(traceback("train _init_group")).remedies[0]


@pytest.mark.parametrize(
    ("scheduled", "stage"),
    [
        ("[NewRequestData(req_id=a)], num_scheduled_tokens={a: 9}", "prefill"),
        ("[], num_scheduled_tokens={a: 1, b: 2000}", "prefill"),
        ("[], num_scheduled_tokens={a: 1, b: 1}", "decode"),
        ("[], num_scheduled_tokens={a: 4}, scheduled_spec_decode_tokens={a: [1]}", "decode"),
        ("[], num_scheduled_tokens={a: 4}, scheduled_spec_decode_tokens={}", None),
    ],
)
def test_the_dumped_step_tells_prefill_from_decode(scheduled, stage):
    dump = f"ERROR Dumping scheduler output for model execution: (scheduled_new_reqs={scheduled})"
    assert diagnose([*HEALTHY, dump, FATAL, *traceback("execute_model")]).stage == stage


@pytest.mark.parametrize(
    ("requested", "unallocated", "blamed"),
    [
        ("512.00 MiB", "20.00 MiB", False),
        ("8.00 GiB", "1.00 GiB", False),
        ("80.00 MiB", "300.00 MiB", None),
        ("512.00 MiB", "2.00 GiB", True),
    ],
)
def test_fragmentation_needs_much_unused_memory(requested, unallocated, blamed):
    diagnosis = diagnose(traceback("execute_model", oom(requested, unallocated)))
    assert diagnosis.fragmentation is blamed
    assert ("expandableSegments" in diagnosis.levers) == bool(blamed)
    assert ("expandable_segments" in diagnosis.model_dump_json()) == bool(blamed)


def test_older_pytorch_gives_the_same_figures_in_other_words():
    diagnosis = diagnose(
        [
            "RuntimeError: CUDA out of memory. Tried to allocate 1.00 GiB (GPU 0; 24.00 GiB total",
            "capacity; 9.00 GiB already allocated; 0.50 GiB free; 12.00 GiB reserved in total "
            "by PyTorch)",
        ]
    )
    assert (diagnosis.fragmentation, diagnosis.other_process) == (True, True)
    assert "PYTORCH_CUDA_ALLOC_CONF=" in diagnosis.remedies[1]


@pytest.mark.parametrize(
    ("version", "variable"),
    [("0.16.0", "PYTORCH_CUDA_ALLOC_CONF"), ("0.19.0", "PYTORCH_ALLOC_CONF")],
)
def test_the_allocators_variable_is_one_that_this_pytorch_reads(version, variable):
    error = traceback("execute_model step_async", oom(unallocated="2.00 GiB"))
    assert f" {variable}=" in diagnose([f"vLLM API server version {version}", *error]).remedies[0]


@pytest.mark.parametrize(
    ("users", "allocated", "blamed"),
    [
        ("Process 5 has 23.70 GiB", "23.00 GiB", False),
        ("this process has 0 bytes", "21.00 GiB", False),
        ("Process 4 has 400.00 MiB memory in use. Process 5 has 23.30 GiB", "23.00 GiB", None),
        ("Process 4 has 14.00 GiB memory in use. Process 5 has 9.70 GiB", "9.00 GiB", True),
        ("this process has 9.70 GiB", "9.00 GiB", True),
    ],
)
def test_another_process_is_blamed_only_for_memory_that_is_not_ours(users, allocated, blamed):
    diagnosis = diagnose(traceback("_dummy_sampler_run", oom(users=users, allocated=allocated)))
    assert diagnosis.other_process is blamed
    assert diagnosis.levers[0] == ("gpuMemoryUtilization" if blamed else "maxNumSeqs")


@pytest.mark.parametrize(
    ("free_gib", "blamed", "highest"),
    [(12.0, True, "0.50"), (22.5, None, "0.93"), (23.5, False, "0.97")],
)
def test_the_start_check_gives_the_highest_utilization_that_passes(free_gib, blamed, highest):
    diagnosis = diagnose(
        [
            f"ValueError: Free memory on device cuda:0 ({free_gib}/24.0 GiB) on startup is less "
            "than desired GPU memory utilization (0.99, 23.76 GiB)."
        ]
    )
    assert (diagnosis.phase, diagnosis.other_process) == ("preflight", blamed)
    assert (diagnosis.figures.free_bytes, diagnosis.figures.total_bytes) == (
        free_gib * GIB,
        24 * GIB,
    )
    assert f"to {highest} or less" in diagnosis.remedies[-1]


@pytest.mark.parametrize(("needed", "first_lever"), [(5, "maxNumBatchedTokens"), (40, "reserve")])
def test_smaller_batches_are_tried_only_for_a_small_shortfall_of_cache(needed, first_lever):
    diagnosis = diagnose(
        [
            f"ValueError: To serve at least one request with the model's max seq len (32768), "
            f"({needed}.00 GiB KV cache is needed, which is larger than the available KV cache "
            "memory (4.50 GiB). Based on the available memory, the estimated maximum model length "
            "is 3680. Try increasing `gpu_memory_utilization`"
        ]
    )
    assert diagnosis.figures.longest_context_tokens == 3680
    assert (diagnosis.levers[0], diagnosis.levers[-1]) == (first_lever, "context")
