"""What a plan says in words: its shortfall and its warnings."""

from collections.abc import Iterator

from ullage.api.plan import Lever, Plan
from ullage.api.pool import GpuPool
from ullage.api.units import counted, format_size
from ullage.sizing.budget import Sizing, size, size_for, wanted_reserve_bytes
from ullage.sizing.model import valid_gpu_counts
from ullage.sizing.workload import Workload
from ullage.vllm.versions import NEWEST_KNOWN_VERSION, EngineVersion

_TURING = 7.5


def describe_refusal(plan: Plan) -> str:
    """The shortfall and the levers as one paragraph."""
    enough = [_describe_lever(lever) for lever in plan.levers if lever.fits]
    partial = [_describe_lever(lever) for lever in plan.levers if not lever.fits]
    sentences = [plan.shortfall or ""]
    if enough:
        sentences.append(f"Any one of these makes it fit: {'; '.join(enough)}.")
    if partial:
        sentences.append(f"These help but are not enough alone: {'; '.join(partial)}.")
    if not plan.fits and not enough:
        sentences.append(
            "No single change is enough: combine several, or use a smaller or quantised model."
        )
    return " ".join(sentences).strip()


def describe_gpus(product: str, count: int, shared: bool) -> str:
    return f"a share of {product}" if shared else f"{count} x {product}"


def _describe_lever(lever: Lever) -> str:
    return f"{lever.change} (seats {lever.seats:,})"


def describe_shortfall(sizing: Sizing) -> str:
    workload, pool = sizing.workload, sizing.pool
    gpus = describe_gpus(pool.product, sizing.gpus, pool.shared)
    wanted, tokens = workload.wanted_seats, workload.planned_tokens
    if sizing.overflow_bytes:
        return (
            f"On {gpus} the pinned flags ask for {format_size(sizing.overflow_bytes)} more than "
            f"the {format_size(pool.memory_bytes)} of a GPU, so vLLM would not start."
        )
    if (limit := workload.pinned_sequences or workload.pinned_batch_tokens) and limit < wanted:
        field = "maxNumSeqs" if workload.pinned_sequences else "maxNumBatchedTokens"
        return (
            f"engine.overrides.{field} lets {counted(limit, 'request')} run at once, and "
            f"{wanted:,} are declared."
        )

    asked = size_for(workload.pinned_sequences or wanted, sizing.model, workload, pool, sizing.gpus)
    needed_bytes = sizing.geometry.needed_bytes(wanted, tokens)
    longest_bytes = sizing.geometry.needed_bytes(1, workload.max_tokens)
    if longest_bytes >= needed_bytes:
        needed_bytes = longest_bytes
        seated = f"seats no request of {workload.max_tokens:,} tokens"
    else:
        seated = (
            f"seats {sizing.running:,} of the {wanted:,} requests of {tokens:,} tokens declared"
        )
    missing_bytes = max(needed_bytes - asked.room_bytes, asked.overflow_bytes)
    return (
        f"On {gpus} a replica {seated}. Each GPU is {format_size(missing_bytes)} short: "
        f"{_describe_room(asked, needed_bytes)}."
    )


def _describe_room(sizing: Sizing, needed_bytes: int) -> str:
    needed, weights = format_size(needed_bytes), format_size(sizing.weights_bytes)
    if sizing.workload.pinned_cache_bytes:
        return f"the KV cache needs {needed} and is pinned to {format_size(sizing.room_bytes)}"
    if sizing.room_bytes <= 0:
        return (
            f"{weights} of weights, the runtime and the reserve leave none of its "
            f"{format_size(sizing.pool.memory_bytes)} for {needed} of KV cache"
        )
    return (
        f"the KV cache needs {needed}, and beside {weights} of weights it can then count on "
        f"{format_size(sizing.room_bytes)}"
    )


def platform_warnings(workload: Workload, pool: GpuPool, version: EngineVersion) -> Iterator[str]:
    if EngineVersion(version.major, version.minor) > NEWEST_KNOWN_VERSION:
        yield (
            f"vLLM {version} is newer than Ullage knows, so it is planned by the rules of "
            f"{NEWEST_KNOWN_VERSION}."
        )
    if workload.rules.sizes_after_warmup:
        yield (
            f"vLLM {version} sizes its cache after warm-up. No GPU measurement backs that rule "
            "yet, so the low bound is wider."
        )
    if pool.shared:
        yield (
            f"The GPU is shared. The plan keeps to this pod's {format_size(pool.memory_bytes)}, "
            "but under time-slicing nothing holds other pods to theirs."
        )
    if pool.shared and not workload.can_fix_cache:
        yield f"vLLM {version} cannot fix its cache in bytes, so other pods can change its size."
    if pool.capability_is_below(_TURING):
        yield (
            f"{pool.product} has compute capability {pool.compute_capability}. Check that the "
            f"image has kernels for GPUs below {_TURING}."
        )


def sizing_warnings(sizing: Sizing, count_is_stated: bool) -> Iterator[str]:
    """For a plan that fits."""
    if not count_is_stated:
        yield from _why_several_gpus(sizing)
    yield from _reserve_warnings(sizing)
    yield from _sequence_warnings(sizing)
    yield from _better_buy(sizing)


def _why_several_gpus(sizing: Sizing) -> Iterator[str]:
    if fewer := valid_gpu_counts(sizing.model.shape, sizing.gpus - 1):
        smaller = size(sizing.model, sizing.workload, sizing.pool, fewer[-1])
        yield (
            f"A replica takes {sizing.gpus} GPUs, because {fewer[-1]} would seat "
            f"{counted(smaller.running, 'request')} of {sizing.workload.planned_tokens:,} tokens. "
            f"Set gpu.count to {fewer[-1]} to see what else would help."
        )


def _reserve_warnings(sizing: Sizing) -> Iterator[str]:
    if sizing.reserve_bytes < wanted_reserve_bytes(sizing.workload, sizing.pool):
        yield (
            f"The pinned flags leave {format_size(sizing.reserve_bytes)} free, less than the "
            f"reserve of {sizing.workload.reserve_percent}%."
        )


def _sequence_warnings(sizing: Sizing) -> Iterator[str]:
    workload, sequences = sizing.workload, sizing.batch.sequences
    seats = sizing.seats(workload.planned_tokens)
    holds = f"The cache seats {counted(seats, 'request')} of {workload.planned_tokens:,} tokens"
    typical_seats = sizing.seats(workload.typical_tokens)
    if sequences > seats:
        yield f"{holds} and max-num-seqs admits {sequences:,}, so vLLM may preempt long ones."
    elif sequences < seats:
        yield (
            f"{holds}, but max-num-seqs runs {sequences:,} at once. Raise it with "
            "engine.overrides.maxNumSeqs."
        )
    elif typical_seats >= 2 * sequences and not workload.pinned_sequences:
        yield (
            f"max-num-seqs is {sequences:,}, so that every running request can reach the full "
            f"context. If most are near {workload.typical_tokens:,} tokens, set "
            f"context.typicalTokens to run more at once."
        )


def _better_buy(sizing: Sizing) -> Iterator[str]:
    counts = valid_gpu_counts(sizing.model.shape, sizing.pool.max_gpus)
    if gpus := next((count for count in counts if count > sizing.gpus), None):
        larger = size(sizing.model, sizing.workload, sizing.pool, gpus)
        if larger.running * sizing.gpus >= 2 * sizing.running * gpus:
            yield (
                f"{gpus} GPUs would seat {larger.running:,} against {sizing.running:,} on "
                f"{sizing.gpus}, at least twice as many a GPU. Set gpu.count to {gpus} for that."
            )
