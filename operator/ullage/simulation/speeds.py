"""How long a replica's steps take: estimated from the GPU, or fitted to what a user measured."""

from dataclasses import dataclass, replace

from ullage.api.plan import Plan
from ullage.api.pool import GpuPool
from ullage.api.refusal import Refusal, bad_usage
from ullage.gpus.cards import card_of, split_product
from ullage.gpus.compute import FLOPS_BY_NAME, has_fast_links
from ullage.gpus.table import CARD_BY_NAME, Card
from ullage.simulation.engine_spec import CacheCost, StepCost
from ullage.sizing.cache import CacheGeometry
from ullage.sizing.model import Model
from ullage.sizing.speed import BANDWIDTH_EFFICIENCY, HOST_BYTES_PER_SECOND, tokens_per_second
from ullage.sizing.workload import Workload

# Round allowances, none of them measured by this project.
COMPUTE_EFFICIENCY = 0.6
FAST_LINK_BYTES_PER_SECOND = 200e9

# From this compute capability on, the format is multiplied as it is, at twice the speed.
_NATIVE_SINCE = {"fp8": 8.9, "mxfp8": 10.0, "nvfp4": 10.0}
# For an unknown GPU, whose measured speeds leave only the proportions of this one.
_STAND_IN = CARD_BY_NAME["A100-80GB"]


@dataclass(frozen=True)
class MeasuredSpeeds:
    """Tokens a second. Each replaces a part of the estimate."""

    alone: float | None = None
    """Output of a user who has the replica alone."""
    at_full_load: float | None = None
    """Output of each user while requests of typical length fill the replica."""
    prefill: float | None = None
    """Of a prompt of typical length."""


@dataclass(frozen=True)
class SizedReplica:
    """Bytes and operations are those of one of its GPUs."""

    plan: Plan
    pool: GpuPool
    model: Model
    workload: Workload
    geometry: CacheGeometry
    cost: CacheCost
    full_load_requests: int


def replica_speed(replica: SizedReplica, measured: MeasuredSpeeds) -> StepCost:
    pool, typical_tokens = replica.pool, replica.plan.typical_tokens
    card = card_of(split_product(pool.product)[0])
    if not (card and pool.bandwidth_bytes_per_second):
        if not (measured.alone and measured.prefill):
            raise Refusal(
                "UnknownSpeed",
                f"The speed of {pool.product} is unknown. State it with --tokens-per-second and "
                "--prefill-tokens-per-second.",
            )
        card = _STAND_IN
    card_bandwidth = card.bandwidth_gb_per_second * 10**9
    bandwidth = pool.bandwidth_bytes_per_second or card_bandwidth
    # A slice or a share has as much of the card's arithmetic as of its bandwidth.
    flops = FLOPS_BY_NAME[card.name] * COMPUTE_EFFICIENCY * bandwidth / card_bandwidth

    typical_bytes = replica.cost.held_bytes(typical_tokens)
    unpadded_share = replica.geometry.read_bytes(typical_tokens) / typical_bytes
    # A step's time is fixed, so it reads as many experts as it does when it matters most.
    step_seconds = _weights_seconds(replica, bandwidth, replica.full_load_requests)
    read_byte_seconds = unpadded_share / (bandwidth * BANDWIDTH_EFFICIENCY)
    token_seconds = _token_flops(replica) / flops + _exchange_seconds(replica, card)
    attention_byte_seconds = _attention_flops_a_byte(replica) / flops
    if measured.prefill:
        attended_bytes = replica.cost.held_bytes(typical_tokens // 2)
        factor = 1 / measured.prefill / (token_seconds + attended_bytes * attention_byte_seconds)
        token_seconds *= factor
        attention_byte_seconds *= factor
    alone_seconds = 0.0
    if measured.alone:
        alone_seconds = _memory_seconds(token_seconds, measured.alone, 1, "--tokens-per-second")
        factor = alone_seconds / _weights_seconds(replica, bandwidth, 1)
        step_seconds *= factor
        read_byte_seconds *= factor
    if measured.at_full_load:
        requests, option = replica.full_load_requests, "--loaded-tokens-per-second"
        seconds = _memory_seconds(token_seconds, measured.at_full_load, requests, option)
        # Where the stated speeds do not agree, the one of a lone user holds.
        seconds = max(alone_seconds, seconds)
        step_seconds = min(step_seconds, seconds)
        read_byte_seconds = (seconds - step_seconds) / (requests * typical_bytes)
    return StepCost(step_seconds, read_byte_seconds, token_seconds, attention_byte_seconds)


def _weights_seconds(replica: SizedReplica, bandwidth: int, sequences: int) -> float:
    """The plan's own estimate of a step, less the cache."""
    pool = replica.pool.model_copy(update={"bandwidth_bytes_per_second": bandwidth})
    no_cache = replace(replica.geometry, attention=(), layers_state_bytes=0)
    gpus = replica.plan.gpu.count
    steps = tokens_per_second(replica.model, replica.workload, pool, gpus, no_cache, sequences)
    assert steps
    return 1 / steps


def _token_flops(replica: SizedReplica) -> float:
    """In operations of 16 bits. The output layer is left out: most tokens never pass it."""
    parts, shape = replica.model.parts, replica.model.shape
    active_share = shape.experts.active / shape.experts.count if shape.experts else 0
    split = parts["split"].parameters + parts["key_value"].parameters
    split_share = (split + active_share * parts["routed"].parameters) / replica.plan.gpu.count
    number_format = (shape.weights and shape.weights.number_format) or replica.workload.quantization
    since = _NATIVE_SINCE.get(number_format or "")
    is_native = since is not None and not replica.pool.capability_is_below(since)
    return (1 if is_native else 2) * split_share + 2 * parts["repeated"].parameters


def _exchange_seconds(replica: SizedReplica, card: Card) -> float:
    """Twice a layer, a token's activations go round the GPUs and back."""
    gpus, shape = replica.plan.gpu.count, replica.model.shape
    ring_bytes = 2 * (gpus - 1) / gpus * shape.hidden_size * replica.model.element_bytes
    link = FAST_LINK_BYTES_PER_SECOND if has_fast_links(card) else HOST_BYTES_PER_SECOND
    return 2 * shape.layers * ring_bytes / link


def _attention_flops_a_byte(replica: SizedReplica) -> float:
    """Exact at full context, where attention weighs most."""
    shape, tokens = replica.model.shape, replica.plan.max_model_len
    attended = sum(
        layers.count * min(tokens, layers.window_tokens or tokens)
        for layers in shape.attention_layers
        if layers.kind not in ("indexer", "blockIndexer")
    )
    # Each head multiplies and adds once for a key and once for a value.
    flops = 4 * shape.attention_heads * shape.head_size * attended / replica.plan.gpu.count
    return flops / replica.cost.held_bytes(tokens)


def _memory_seconds(token_seconds: float, per_second: float, requests: int, option: str) -> float:
    """What a measured step leaves for reading weights and cache."""
    seconds = 1 / per_second - requests * token_seconds
    if seconds <= 0:
        raise bad_usage(
            f"{option} {per_second:g} makes {per_second * requests:,.0f} tokens a second, and a "
            f"replica computes at most {1 / token_seconds:,.0f}. Give one user's speed, or "
            "raise --prefill-tokens-per-second.",
        )
    return seconds
