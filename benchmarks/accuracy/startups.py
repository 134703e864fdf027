"""Start-ups of vLLM on real GPUs, and each as a declaration for the planner."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

import yaml
from pydantic import BaseModel

from ullage.api.base import Json
from ullage.api.facts import ModelFacts, ModelShape
from ullage.api.plan import Plan
from ullage.api.pool import GpuPool
from ullage.api.spec import LLMDeploymentSpec
from ullage.api.text import decode_text
from ullage.gpus.pools import pool_for_product
from ullage.models.catalog import CONFIG_BY_ID
from ullage.models.config import facts_from_config
from ullage.sizing.planner import plan_deployment
from ullage.vllm.rules import context_limit_tokens, default_batch_limits, memory_rules
from ullage.vllm.versions import EngineVersion

_RECORDED = Path(__file__).with_name("startups.yaml")


class Observed(BaseModel):
    """For one GPU."""

    weights_gib: float
    kv_gib: float
    cuda_graph_gib: float | None = None
    kv_tokens: int | None = None
    max_concurrency: float | None = None


class Row(BaseModel):
    """None means that the log did not show the value, so the version's default holds."""

    id: str
    source: str
    engine_version: str
    model: str
    config: str
    """Names the config that was used."""
    config_is_sibling: bool
    """Whether that belongs to another model of the same dimensions."""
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
    """A row, with what the planner needs to plan it again."""

    row: Row
    config: Json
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


@cache
def recorded_startups(section: Literal["fitted", "further"]) -> list[Startup]:
    """The start-ups that this repository keeps. startups.yaml describes its own form."""
    recorded = yaml.safe_load(_RECORDED.read_bytes())
    configs = CONFIG_BY_ID | {
        model_id: CONFIG_BY_ID.get(own.get("like"), {}) | own
        for model_id, own in recorded["models"].items()
    }
    rows = [
        _recorded_row(f"{name}-{number:02}", study["source"], study["settings"] | own)
        for name, study in recorded[section].items()
        for number, own in study["startups"].items()
    ]
    return [_startup(row, configs[row.config]) for row in rows]


def _recorded_row(row_id: str, source: str, values: Json) -> Row:
    return Row(
        id=row_id,
        source=f"{source} {values.get('log', '')}".strip(),
        config=values.get("geometry_of", values["model"]),
        config_is_sibling="geometry_of" in values,
        observed=Observed(**dict(zip(Observed.model_fields, values["logged"], strict=False))),
        **values,
    )


def read_startups(path: Path) -> list[Startup]:
    """One Row a line, as the GPU suite prints it. `config` is a folder beside the file."""
    lines = decode_text(path.read_bytes()).splitlines()
    rows = [Row.model_validate_json(line) for line in lines if line.strip()]
    if not rows:
        raise ValueError(f"{path.name} holds no start-up")
    configs = (decode_text((path.parent / row.config / "config.json").read_bytes()) for row in rows)
    return list(map(_startup, rows, map(json.loads, configs)))


def _startup(row: Row, config: Json) -> Startup:
    """A row that cannot be planned is an error, and is never left out."""
    facts = facts_from_config(json.dumps(config), "file")
    if facts.shape is None:
        raise ValueError(f"{row.id} cannot be planned: {facts.unsupported}")
    version = EngineVersion.parse(row.engine_version)
    return Startup(row, config, facts, facts.shape, pool_for_product(row.gpu), version)
