"""Everything that one run found, and its row of accuracy data."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import datetime

from gpu_suite.samples import Sample
from gpu_suite.startup import Startup
from ullage.api.plan import Plan
from ullage.api.spec import LLMDeploymentSpec


@dataclass(frozen=True)
class Run:
    started: datetime
    spec: LLMDeploymentSpec
    plan: Plan
    startup: Startup
    cache_tokens: int | None
    """From cache_config_info."""
    samples: Sequence[Sample]
    answers: int
    failures: Sequence[str]
    engine_survived: bool
    start_failure: str | None = None


def accuracy_row(run: Run) -> dict[str, object]:
    """The flags that Ullage set come from the plan, and what vLLM made of them from its log."""
    plan, startup, model = run.plan, run.startup, run.spec.model
    origin, source = (
        ("simulated", "Ullage's GPU suite on the simulated engine: every figure is invented")
        if startup.simulated
        else ("gpu-suite", "Ullage's GPU suite")
    )
    return {
        "id": f"{origin}-{run.started:%Y%m%dT%H%M%SZ}",
        "source": source,
        "engine_version": startup.engine_version,
        "model": model.id,
        "config": model.id and f"models/{model.id}",
        "config_is_sibling": False,
        "gpu": plan.gpu.product,
        "tensor_parallel": plan.gpu.count,
        "gpu_memory_utilization": plan.gpu_memory_utilization,
        "max_model_len": plan.max_model_len,
        "max_num_seqs": plan.max_num_seqs,
        "max_num_batched_tokens": plan.max_num_batched_tokens,
        "dtype": startup.dtype,
        "quantization": startup.quantization,
        "kv_cache_dtype": startup.kv_cache_dtype,
        "enforce_eager": startup.enforce_eager,
        "observed": asdict(startup.observed),
        # A new pod has no compile cache, unless a claim brings one.
        "compile_cache": None if model.cache else "cold",
    }
