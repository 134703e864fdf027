"""The GPUs to compare: from a price list, a cluster's pools, names, or the common cards."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from ullage.api.pool import GpuPool
from ullage.api.refusal import Refusal
from ullage.api.spec import GpuSpec
from ullage.api.units import counted
from ullage.gpus.cards import spelled_out
from ullage.gpus.instances import instance_of
from ullage.gpus.lookup import UnknownCard
from ullage.gpus.pools import pool_for_product
from ullage.inputs.files import quoted
from ullage.inputs.prices.reader import Price
from ullage.inputs.tables import normalized
from ullage.sizing.comparison import Candidate, Comparison

COMMON_GPUS = ("L4", "L40S", "A100-80GB", "H100", "H200")


@dataclass
class GpuShortlist:
    """The GPUs to compare, each with its label and price."""

    found: list[Candidate] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What was left out or has no price. No row of a list goes unmentioned."""


def from_names(names: Sequence[str], pools: Sequence[GpuPool]) -> GpuShortlist:
    """Each name has its pool. Instance types of one card are told apart by a label."""
    result = GpuShortlist()
    for name, pool in zip(names, pools, strict=True):
        instance = instance_of(name)
        if (candidate := Candidate(pool, instance.name if instance else None)) not in result.found:
            result.found.append(candidate)
    return result


def from_prices(
    prices: Sequence[Price], named: Sequence[GpuPool], counts: Sequence[int]
) -> GpuShortlist:
    """The list's rows, or only those of the `named` cards."""
    result = GpuShortlist()
    products = [pool.product for pool in named]
    by_line = []
    for price in prices:
        try:
            pool = _pool_of(price, named, counts)
        except Refusal as refusal:
            result.notes.append(_left_out(price, _in_brief(refusal, price)))
            continue
        if products and pool.product not in products:
            continue
        if counts and price.instance_gpus not in (None, *counts):
            gpus = counted(price.instance_gpus or 0, "GPU")
            result.notes.append(_left_out(price, f"its instance has {gpus}, not in --gpus."))
            continue
        if price.per_gpu is None:
            result.notes.append(f"Line {price.line} gives no price for {quoted(price.gpu)}.")
        candidate = Candidate(pool, price.provider, price.per_gpu, price.instance_gpus)
        by_line.append((price.line, candidate))
    result.found = _told_apart(by_line)
    listed = {candidate.pool.product for candidate in result.found}
    _add_unpriced([pool for pool in named if pool.product not in listed], result)
    return result


def from_cluster(
    pools: Sequence[GpuPool], prices: Sequence[Price], comparison: Comparison
) -> GpuShortlist:
    """Pods take a node's GPUs one by one, so an instance's price is divided among them."""
    result = GpuShortlist()
    matched = [(price, _pools_priced_by(price, pools, comparison)) for price in prices]
    for pool in pools:
        offers = [price for price, priced in matched if pool in priced and price.per_gpu]
        same_size = [price for price in offers if price.instance_gpus in (None, pool.max_gpus)]
        by_line = []
        for price in same_size or offers:
            share = _share_paid_for(price, pool)
            candidate = Candidate(pool, price.provider, (price.per_gpu or 0) * share)
            by_line.append((price.line, candidate))
            if share < 1:
                result.notes.append(
                    f"A share of {pool.product} is priced at {share:.0%} of line {price.line}."
                )
        result.found += _told_apart(by_line)
    priced_pools = [candidate.pool for candidate in result.found]
    _add_unpriced([pool for pool in pools if pool not in priced_pools], result)
    if unused := [f"{quoted(price.gpu)} (line {price.line})" for price, at in matched if not at]:
        result.notes.append(f"These match no pool, or several kinds: {', '.join(unused)}.")
    return result


def _told_apart(by_line: Sequence[tuple[int, Candidate]]) -> list[Candidate]:
    """Offers of one card under one label, or none, are labelled with their line in the list."""
    alike = Counter((found.pool.product, found.provider) for _, found in by_line)
    return [
        replace(found, provider=", ".join(filter(None, (found.provider, f"line {line}"))))
        if alike[found.pool.product, found.provider] > 1
        else found
        for line, found in by_line
    ]


def _pool_of(price: Price, named: Sequence[GpuPool], counts: Sequence[int]) -> GpuPool:
    if not price.gpu:
        raise Refusal("UnknownGpu", "it names no GPU.")
    gpu = GpuSpec(count=max([price.instance_gpus or 1, *counts]))
    try:
        return pool_for_product(price.gpu, gpu)
    except Refusal:
        for pool in named:
            if normalized(pool.product) == normalized(price.gpu):
                return pool
        if size := re.match("[0-9]+", price.memory):
            with suppress(Refusal):
                return pool_for_product(f"{price.gpu} {size[0]}GB", gpu)
        raise


def _pools_priced_by(
    price: Price, pools: Sequence[GpuPool], comparison: Comparison
) -> list[GpuPool]:
    """The card that the row names, or else the only product that answers to that name."""
    names_slice = bool(re.search(r"[0-9]g\.[0-9]", spelled_out(price.gpu).lower()))
    alike = [pool for pool in pools if pool.sliced == names_slice]
    exact = [pool for pool in alike if normalized(pool.product) == normalized(price.gpu)]
    with suppress(Refusal):
        product = _pool_of(price, (), ()).product
        exact += [pool for pool in alike if _card_of(pool) == product]
    if exact:
        return exact
    loose = [pool for pool in alike if price.gpu and comparison.answers_to(pool, price.gpu)]
    return loose if len({_card_of(pool) for pool in loose}) == 1 else []


def _card_of(pool: GpuPool) -> str:
    try:
        return pool_for_product(pool.product.removesuffix("-SHARED")).product
    except Refusal:
        return pool.product


def _share_paid_for(price: Price, pool: GpuPool) -> float:
    is_for_a_card = pool.shared and "shared" not in price.gpu.lower()
    return pool.memory_bytes / pool.device_memory_bytes if is_for_a_card else 1


def _add_unpriced(pools: Sequence[GpuPool], result: GpuShortlist) -> None:
    result.found += map(Candidate, pools)
    if products := ", ".join(dict.fromkeys(pool.product for pool in pools)):
        result.notes.append(f"The list has no price for {products}.")


def _left_out(price: Price, cause: str) -> str:
    return f"Line {price.line} is left out: {cause}"


def _in_brief(refusal: Refusal, price: Price) -> str:
    """The list of known cards would drown the table, once for each such row."""
    if not isinstance(refusal, UnknownCard):
        return refusal.message
    return (
        f"Ullage does not know the GPU {quoted(price.gpu)}. Correct the name, or compare it "
        "alone with --gpu and --gpu-memory."
    )
