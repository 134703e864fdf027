"""The cache geometry of a config, with no plan around it."""

import json

from sizing.declarations import declare
from ullage.models.config import facts_from_config
from ullage.sizing.cache import cache_geometry
from ullage.sizing.workload import Workload
from ullage.vllm.command_line import CommandLine
from ullage.vllm.rules import BatchLimits
from ullage.vllm.versions import EngineVersion


def shape_of(config):
    facts = facts_from_config(json.dumps(config), "file")
    assert facts.shape, facts.unsupported
    return facts.shape


def geometry_of(
    shape,
    max_tokens=8192,
    *,
    version="0.33",
    gpus=1,
    batch_tokens=2048,
    block_tokens=None,
    capability=None,
    fields=None,
):
    spec = declare({"context.maxTokens": max_tokens, **(fields or {})})
    extras = CommandLine(block_size=block_tokens)
    workload = Workload.of(spec, EngineVersion.parse(str(version)), extras)
    return cache_geometry(shape, workload, gpus, BatchLimits(256, batch_tokens), capability)


def logged_concurrency(geometry, cache_bytes):
    """As vLLM logs it, with the block that no request can use."""
    return cache_bytes // geometry.block_bytes / geometry.request_blocks(geometry.max_tokens)
