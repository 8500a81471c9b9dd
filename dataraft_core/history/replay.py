"""Judging each of a product's deliveries by those before it, with and without planted faults."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dataraft_core.definition.product import Product
from dataraft_core.delivery.sample import sample_of
from dataraft_core.history.baseline import Baseline, span_of, trusted
from dataraft_core.history.exact import FEWEST
from dataraft_core.history.faults import Fault, Planter
from dataraft_core.history.finding import Finding
from dataraft_core.history.profile import Delivered, Profile


@dataclass(frozen=True)
class Tried:
    """What became of a planted fault."""

    fault: str
    is_gross: bool
    is_caught: bool
    is_blocked: bool


@dataclass(frozen=True)
class Replayed:
    label: str
    findings: Sequence[Finding]
    tried: Sequence[Tried]


def replay(
    product: Product,
    ignore: Collection[str],
    deliveries: Sequence[Delivered],
    last: int,
    planted: int,
    blocking: bool,
) -> Iterator[Replayed]:
    """Judge those of the `last` deliveries that have a history. Up to `planted` of them, evenly spread, get faults.

    With `blocking`, nothing is learnt from a delivery with a strong finding, since it would not have been published.
    """
    span, first = span_of(product), max(len(deliveries) - last, FEWEST)
    with_faults = set(np.linspace(len(deliveries) - 1, first, planted).round().astype(int).tolist())
    published = list(deliveries[:first])
    for number in range(first, len(deliveries)):
        delivery, past = deliveries[number], trusted(published, span)
        published.append(delivery)
        if len(past) < FEWEST or (product.changes and not delivery.profile.rows):
            continue
        baseline = Baseline(product, ignore, past, delivery.moment)
        findings, tried = baseline.findings(delivery.profile), []
        if blocking and findings and findings[0].is_strong and not (delivery.is_waived or delivery.is_new_normal):
            published.pop()
        # On a day with a finding of its own, every fault would seem caught.
        if number in with_faults and not findings:
            for fault, profile in planted_in(product, ignore, deliveries, number):
                found = baseline.findings(profile)
                tried.append(Tried(fault.name, fault.is_gross, bool(found), bool(found) and found[0].is_strong))
        yield Replayed(delivery.label, findings, tried)


def planted_in(
    product: Product, ignore: Collection[str], deliveries: Sequence[Delivered], number: int
) -> list[tuple[Fault, Profile]]:
    """Return each fault that a delivery allows, with the profile that it would then have. The same on every call."""
    delivery, before = deliveries[number], deliveries[number - 1]
    own, previous, found = delivery.rows(), before.rows(), []
    if not own or not own.rows:
        return []
    sample, earlier = sample_of(own), sample_of(previous) if previous else None
    spared = [*ignore, product.partition_column or "", *(product.changes.order if product.changes else ())]
    planter = Planter(sample, Profile.of(sample, delivery.profile.rows), spared, np.random.default_rng(number))
    for fault in planter.faults(earlier):
        rows = round(delivery.profile.rows * fault.rows.num_rows / sample.num_rows)
        profile = before.profile if fault.rows is earlier else Profile.of(fault.rows, rows)
        if delivery.profile.sampled < delivery.profile.rows:
            # A sample of a larger delivery would hardly ever hold a row and its repetition.
            profile = replace(profile, repeats=delivery.profile.repeats)
        found.append((fault, profile))
    return found
