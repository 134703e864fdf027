"""How each vLLM version lays out its KV cache. docs/reference/models.md gives the formulas."""

from dataclasses import dataclass
from functools import cache

from ullage.vllm.versions import EngineVersion


@dataclass(frozen=True)
class CacheRules:
    """What differs between versions in the layout of the cache."""

    even_group_ratio: float
    """While the commonest kind of layer is below this multiple of the rarest, it sets the group."""
    frees_chunks: bool
    """Whether chunked layers give blocks back. Otherwise they cost as much as full ones."""
    batches_in_flight: int
    """Batches whose tokens a window holds beyond its own."""
    state_blocks: int
    """Blocks of a state layer. Prefix caching keeps the last state beside the running one."""
    checkpointed_states: tuple[str, ...]
    """Mixers that take a further block, for a state saved in the middle of a prefill."""
    hopper_checkpointed_states: tuple[str, ...]
    """Those that do so on Hopper and newer GPUs, which have more kernels for it."""
    reads_mamba2_dtype: bool
    """Whether the config sets the precision of a Mamba 2 state. Otherwise it is the model's."""
    caps_sequences: bool
    """Whether more sequences than blocks stop a model with state layers from starting."""
    fp8_cache_methods: tuple[str, ...]
    """Quantization methods by which a checkpoint can switch the cache to FP8."""


@cache
def cache_rules(version: EngineVersion) -> CacheRules:
    def since(minor: int) -> bool:
        return version >= EngineVersion(0, minor)

    def begun(first_minor_by_name: dict[str, int]) -> tuple[str, ...]:
        return tuple(name for name, minor in first_minor_by_name.items() if since(minor))

    return CacheRules(
        even_group_ratio=1.5 if since(18) else 1.25 if since(12) else 1.0,
        frees_chunks=since(14),
        batches_in_flight=2 if since(26) else 1,
        state_blocks=2 if since(28) else 1,
        checkpointed_states=begun({"mamba2": 32, "kda": 35}),
        hopper_checkpointed_states=begun({"mamba2": 32, "kda": 29, "deltaNet": 33}),
        reads_mamba2_dtype=since(13),
        caps_sequences=since(18),
        fp8_cache_methods=begun({"modelopt": 14, "compressed-tensors": 17}),
    )
