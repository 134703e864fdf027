"""The rules behind runtime memory against the source of vLLM's releases."""

import pytest

from real_vllm.sources import ensure_source
from ullage.vllm.rules import memory_rules
from ullage.vllm.versions import EngineVersion
from vllm_rules.record import RELEASES

NEW_RUNNER = "v1/worker/gpu/model_runner.py"
NEW_RUNNER_FIRST_DEFAULT = EngineVersion(0, 22)


def source(version, path):
    file = ensure_source(version) / "vllm" / path
    return file.read_text() if file.exists() else ""


def rules_of(version):
    return memory_rules(EngineVersion.parse(version))


@pytest.mark.parametrize("version", RELEASES)
@pytest.mark.parametrize(
    ("rule", "path", "mark"),
    [
        ("tunes_kernels", "config/compilation.py", "benchmark_combo_kernel"),
        ("counts_runner_buffers", "utils/mem_utils.py", "total_consumed"),
        ("new_runner_estimates_graphs", NEW_RUNNER, "_profile_cudagraph_memory(self)"),
    ],
)
def test_a_rule_holds_where_the_source_has_its_cause(version, rule, path, mark):
    assert getattr(rules_of(version), rule) == (mark in source(version, path))


@pytest.mark.parametrize("version", RELEASES)
def test_whether_the_older_sampler_sorts(version):
    has_kernel = bool(source(version, "v1/sample/ops/topk_topp_triton.py"))
    assert rules_of(version).sorts_logits != has_kernel


@pytest.mark.parametrize("version", RELEASES)
def test_whether_nccl_starts_after_the_baseline(version):
    worker = source(version, "v1/worker/gpu_worker.py").partition("def init_device")[2]
    is_after = worker.index("init_worker_distributed_environment(") > worker.index(
        "MemorySnapshot("
    )
    assert rules_of(version).counts_nccl_start == is_after


@pytest.mark.parametrize(
    "version", [each for each in RELEASES if EngineVersion.parse(each) >= NEW_RUNNER_FIRST_DEFAULT]
)
def test_which_logits_the_newer_runner_profiles(version):
    filters = "for_sampler_warmup" in source(version, NEW_RUNNER)
    skips_copy = "logits_processing" in source(version, "v1/worker/gpu/sample/sampler.py")
    assert rules_of(version).new_runner_logit_copies == (3 if filters else 0 if skips_copy else 1)
