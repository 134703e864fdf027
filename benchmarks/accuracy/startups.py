"""Start-ups of vLLM on real GPUs, and each as a declaration for the planner."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from ullage.api.facts import ModelFacts, ModelShape
from ullage.api.plan import Plan
from ullage.api.pool import GpuPool
from ullage.api.spec import LLMDeploymentSpec
from ullage.gpus.pools import pool_for_product
from ullage.models.config import facts_from_config
from ullage.sizing.planner import plan_deployment
from ullage.vllm.rules import context_limit_tokens, default_batch_limits, memory_rules
from ullage.vllm.versions import EngineVersion

FURTHER_STARTUPS = Path(__file__).with_name("further_startups.jsonl")


class Observed(BaseModel):
    """For one GPU."""

    weights_gib: float
    kv_gib: float
    kv_tokens: int | None = None
    cuda_graph_gib: float | None = None


class Row(BaseModel):
    """None means that the log did not show the value, so the version's default holds."""

    id: str
    source: str
    engine_version: str
    model: str
    config: str
    config_is_sibling: bool
    gpu: str
    tensor_parallel: int
    gpu_memory_utilization: float
    max_model_len: int
    max_num_seqs: int | None = None
    max_num_batched_tokens: int | None = None
    dtype: str | None = None
    quantization: str | None = None
    kv_cache_dtype: str | None = None
    enforce_eager: bool | None = None
    compile_cache: Literal["cold", "warm"] | None = None
    observed: Observed

    @property
    def study(self) -> str:
        """One series of start-ups by one author on one set-up."""
        return self.id.rpartition("-")[0]

    @property
    def publisher(self) -> str:
        """The repository, where it is known. One may hold several studies."""
        place = self.source.split()[0]
        return place if "/" in place else self.study


@dataclass(frozen=True)
class Startup:
    row: Row
    facts: ModelFacts
    shape: ModelShape
    pool: GpuPool
    version: EngineVersion

    def declaration(self, *, states_weights: bool = True) -> LLMDeploymentSpec:
        """With the flags pinned as vLLM ran."""
        row = self.row
        defaults = default_batch_limits(memory_rules(self.version), self.pool)
        model = {"id": row.model, "dtype": row.dtype or "auto"}
        if states_weights:
            model["weightsSize"] = f"{row.observed.weights_gib * row.tensor_parallel:.4f}Gi"
        # The config of a sibling may allow less than the model did.
        context_tokens = min(row.max_model_len, context_limit_tokens(self.shape, self.version))
        engine = {
            "version": row.engine_version,
            "kvCacheDtype": row.kv_cache_dtype or "auto",
            "enforceEager": bool(row.enforce_eager),
            "overrides": {
                "maxNumSeqs": row.max_num_seqs or defaults.sequences,
                "maxNumBatchedTokens": row.max_num_batched_tokens or defaults.tokens,
                "gpuMemoryUtilization": row.gpu_memory_utilization,
            },
        }
        return LLMDeploymentSpec.model_validate(
            {
                "model": model,
                "context": {"maxTokens": context_tokens},
                "gpu": {"count": row.tensor_parallel},
                "engine": engine,
            }
        )

    def plan(self, *, states_weights: bool = True) -> Plan:
        spec = self.declaration(states_weights=states_weights)
        return plan_deployment(spec, self.facts, [self.pool], self.version).plan

    @property
    def config_tells_weights(self) -> bool:
        is_quantised = self.shape.quantization or self.row.quantization not in (None, "none")
        return not (self.row.config_is_sibling or is_quantised)


def read_startups(path: Path, data: Path) -> list[Startup]:
    """`data` holds the configs. A row that cannot be planned is an error, never left out."""
    lines = path.read_text(encoding="utf-8-sig").strip().splitlines()
    if not lines:
        raise ValueError(f"{path.name} holds no start-up")
    return [_startup(Row.model_validate_json(line), data) for line in lines if line.strip()]


def _startup(row: Row, data: Path) -> Startup:
    facts = facts_from_config((data / row.config / "config.json").read_bytes(), "file")
    if facts.shape is None:
        raise ValueError(f"{row.id} cannot be planned: {facts.unsupported}")
    version = EngineVersion.parse(row.engine_version)
    return Startup(row, facts, facts.shape, pool_for_product(row.gpu), version)
