"""The GPUs to compare: from a price list, a cluster's pools or names."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace

from ullage.api.pool import GpuPool
from ullage.api.refusal import Refusal, bad_usage
from ullage.api.spec import GpuSpec
from ullage.api.units import counted
from ullage.gpus.cards import spelled_out
from ullage.gpus.instances import instance_of
from ullage.gpus.lookup import UnknownCard
from ullage.gpus.pools import pool_for_product
from ullage.inputs.files import quoted
from ullage.inputs.prices import Price
from ullage.inputs.tables import normalized
from ullage.sizing.comparison import Candidate, Comparison


@dataclass
class GpuShortlist:
    """The GPUs to compare, each with its label and price."""

    found: list[Candidate] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What was left out or has no price. No row of a list goes unmentioned."""

    def add_named(self, names: list[str], pools: list[GpuPool]) -> None:
        """Each name has its pool. Instance types of one card are told apart by a label."""
        for instance, pool in zip(map(instance_of, names), pools, strict=True):
            candidate = Candidate(pool, instance.name if instance else None)
            if candidate not in self.found:
                self.found.append(candidate)

    def add_listed(self, prices: list[Price], named: list[GpuPool], counts: list[int]) -> None:
        """The list's rows, or only those of the `named` cards."""
        offers = []
        for price in prices:
            try:
                pool = _pool_of(price, named, counts)
                if named and all(pool.product != each.product for each in named):
                    continue
                if counts and (gpus := price.instance_gpus) and gpus not in counts:
                    raise bad_usage(f"its instance has {counted(gpus, 'GPU')}, not in --gpus.")
            except Refusal as refusal:
                self.notes.append(f"Line {price.line} is left out: {refusal.message}")
                continue
            if price.per_gpu is None:
                self.notes.append(f"Line {price.line} gives no price for {quoted(price.gpu)}.")
            candidate = Candidate(pool, price.provider, price.per_gpu, price.instance_gpus)
            offers.append((price.line, candidate))
        self._add_offers(offers)
        listed = {candidate.pool.product for candidate in self.found}
        self._add_unpriced([pool for pool in named if pool.product not in listed])

    def add_pools(self, pools: list[GpuPool], prices: list[Price], comparison: Comparison) -> None:
        """Pods take a node's GPUs one by one, so an instance's price is divided among them."""
        matched = [(price, _pools_priced_by(price, pools, comparison)) for price in prices]
        for pool in pools:
            quotes = [price for price, priced in matched if pool in priced and price.per_gpu]
            same_size = [price for price in quotes if price.instance_gpus in (None, pool.max_gpus)]
            self._add_offers([self._offer(pool, price) for price in same_size or quotes])
        priced_pools = [candidate.pool for candidate in self.found]
        self._add_unpriced([pool for pool in pools if pool not in priced_pools])
        if unused := [f"{quoted(each.gpu)} (line {each.line})" for each, at in matched if not at]:
            self.notes.append(f"These match no pool, or several kinds: {', '.join(unused)}.")

    def _offer(self, pool: GpuPool, price: Price) -> tuple[int, Candidate]:
        is_for_a_card = pool.shared and "shared" not in price.gpu.lower()
        share = pool.memory_bytes / pool.device_memory_bytes if is_for_a_card else 1
        if share < 1:
            note = f"A share of {pool.product} is priced at {share:.0%} of line {price.line}."
            self.notes.append(note)
        return price.line, Candidate(pool, price.provider, (price.per_gpu or 0) * share)

    def _add_offers(self, offers: list[tuple[int, Candidate]]) -> None:
        """Offers of one card under one label, or none, are labelled with their line in the list."""
        alike = Counter((offer.pool.product, offer.provider) for _, offer in offers)
        for line, offer in offers:
            label = f"{offer.provider}, line {line}" if offer.provider else f"line {line}"
            is_alone = alike[offer.pool.product, offer.provider] == 1
            self.found.append(offer if is_alone else replace(offer, provider=label))

    def _add_unpriced(self, pools: list[GpuPool]) -> None:
        self.found += map(Candidate, pools)
        if products := ", ".join(dict.fromkeys(pool.product for pool in pools)):
            self.notes.append(f"The list has no price for {products}.")


def _pool_of(price: Price, named: list[GpuPool], counts: list[int]) -> GpuPool:
    if not price.gpu:
        raise bad_usage("it names no GPU.")
    gpu = GpuSpec(count=max([price.instance_gpus or 1, *counts]))
    try:
        return pool_for_product(price.gpu, gpu)
    except Refusal as refusal:
        for pool in named:
            if normalized(pool.product) == normalized(price.gpu):
                return pool
        if size := re.match("[0-9]+", price.memory):
            with suppress(Refusal):
                return pool_for_product(f"{price.gpu} {size[0]}GB", gpu)
        if not isinstance(refusal, UnknownCard):
            raise
    # The refusal lists the known cards, which would drown the table, once for each such row.
    fix = "Correct the name, or compare it alone with --gpu and --gpu-memory"
    raise bad_usage(f"Ullage does not know the GPU {quoted(price.gpu)}. {fix}.")


def _pools_priced_by(price: Price, pools: list[GpuPool], comparison: Comparison) -> list[GpuPool]:
    """The card that the row names, or else the only product that answers to that name."""
    names_slice = bool(re.search(r"[0-9]g\.[0-9]", spelled_out(price.gpu).lower()))
    alike = [pool for pool in pools if pool.sliced == names_slice]
    exact = [pool for pool in alike if normalized(pool.product) == normalized(price.gpu)]
    with suppress(Refusal):
        product = _pool_of(price, [], []).product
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
