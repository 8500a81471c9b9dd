"""Taking released rows through the gate again: to check them as they stand, or to roll back to them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dataraft_core.api.run import Place, finish, settings_for
from dataraft_core.api.shorthand import resolved
from dataraft_core.definition.frozen import one_or_many
from dataraft_core.definition.port import ExecutionConfig
from dataraft_core.definition.product import Product
from dataraft_core.definition.protocols import Context, capabilities_of
from dataraft_core.definition.release import Release
from dataraft_core.definition.sla import as_date
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.errors import NoReleaseError, refuse
from dataraft_core.execution.acquire import ReleasePart
from dataraft_core.execution.executor import execute
from dataraft_core.execution.plan import needs_releases
from dataraft_core.execution.result import Result
from dataraft_core.execution.settings import Event, Settings, new_run_id


def rollback(
    product: Product,
    to: Release | str,
    *,
    partitions: Any = None,
    by: str,
    reason: str,
    evidence: Place | None = None,
    stop_on_failure: bool = True,
    execution: ExecutionConfig | None = None,
    progress: Callable[[Event], object] | None = None,
) -> Result:
    """Publish an earlier release's rows as a new release, through the gate and every port.

    Each date of a daily product is a run of its own. All are checked before any is published, and the last is returned.
    """
    product, named = resolved(product), one_or_many(sorted(partitions) if isinstance(partitions, set) else partitions)
    refuse(_rollback_problems(product, to, named, by, reason))
    release = to if isinstance(to, Release) else product.primary.release(product.id, to)
    note = {"rollback": {"to": release.id, "by": by, "reason": reason}}
    base = settings_for(product, execution, evidence=evidence, note=note)
    groups: list[Any] = [[as_date(day)] for day in named] if product.daily else [list(named) or None]
    runs = [replayed(product, release, group, replace(base, run_id=new_run_id())) for group in groups]
    for graph, settings in runs if len(runs) > 1 else ():
        if not (trial := finish(execute(graph, replace(settings, write=False)), stop_on_failure)).ok:
            return trial
    for graph, settings in runs:
        if not (result := finish(execute(graph, settings), stop_on_failure, progress=progress)).ok:
            break
    return result


def replayed(
    product: Product, release: Release, partitions: Sequence[Any] | None, settings: Settings
) -> tuple[Product, Settings]:
    """The product with released rows as its input, and settings with their business date and their waivers."""
    if absent := [partition for partition in partitions or () if release.origin(partition) is None]:
        raise NoReleaseError(f"Release {release.id} of {product.id} does not hold {absent[0]}.")
    origins = release.origins(partitions)
    waivers = tuple(waiver for origin in origins for waiver in origin.provenance["waivers"])
    recorded = max((origin.provenance["business_date"] or "" for origin in origins), default="")
    day = as_date(recorded) if recorded and (partitions or not product.daily) else None
    source = _AsDeclared(release, partitions, product)
    return product.replace(source=source, transform=()), replace(settings, business_date=day, carried=waivers)


@dataclass(frozen=True)
class _AsDeclared(ReleasePart):
    """A table keeps the columns of earlier contracts for its old partitions. They are no part of today's delivery."""

    product: Product

    def read(self, context: Context) -> Delivery:
        rows, contract = Delivery.of(super().read(context)), self.product.contract
        if not contract or contract.allow_extra:
            return rows
        return rows.select([name for name in rows.schema.names if name in contract.columns])


def _rollback_problems(product: Product, to: Any, partitions: Sequence[Any], by: str, reason: str) -> Iterator[str]:
    if not product.keeps_releases:
        yield needs_releases(product, "rollback")
    if not isinstance(to, Release | str):
        yield f"to= takes a release or its id, such as result.release, not a {type(to).__name__}."
    if isinstance(to, Release) and to.product != product.id:
        yield f"Release {to.id} is of {to.product}, not of {product.id}."
    if bool(partitions) != bool(product.partition_by):
        yield (
            f"{product.id} has no partitions."
            if partitions
            else f"{product.id} is partitioned, so name the partitions to roll back."
        )
    for name, output in product.outputs.items():
        if not capabilities_of(output.target).replaces:
            yield (
                f"The port {name} adds rows instead of replacing them, so a rollback could not take any back. "
                "A target of your own that does replace them says so with Capabilities(idempotent=True)."
            )
    if not all(isinstance(text, str) and text.strip() for text in (by, reason)):
        yield "A rollback needs by= and reason=."
