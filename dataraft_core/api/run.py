"""Validating, checking, running and publishing a product."""

import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from datetime import date
from typing import Any

from dataraft_core.api.bundles import bundle_plan
from dataraft_core.api.planning import Path, config_of, options_for, plan_for
from dataraft_core.api.shorthand import as_lake, as_target
from dataraft_core.definition.bundle import Bundle, products_in
from dataraft_core.definition.frozen import one_or_many
from dataraft_core.definition.port import ExecutionConfig
from dataraft_core.definition.product import Product
from dataraft_core.definition.protocols import is_path
from dataraft_core.definition.rule import Waiver
from dataraft_core.errors import DefinitionError, choices, explain
from dataraft_core.execution.bundle import execute_bundle
from dataraft_core.execution.executor import execute
from dataraft_core.execution.result import Event, Result
from dataraft_core.interrupts import interruptible
from dataraft_core.plan import validation
from dataraft_core.plan.bundle import BundlePlan
from dataraft_core.plan.graph import graph
from dataraft_core.plan.plan import Plan

_last_failure: deque[Result] = deque(maxlen=1)


def run(
    product: Product | Bundle,
    data: Any = None,
    *,
    sources: Mapping[str, Any] | None = None,
    members: Sequence[str] | None = None,
    business_date: date | str | None = None,
    partition: str | None = None,
    write: bool = True,
    stop_on_failure: bool = True,
    evidence: Path | None = None,
    cache: bool = False,
    full: bool = False,
    upstream: bool = True,
    replay: bool = False,
    lake: Any = None,
    execution: ExecutionConfig | None = None,
    notify: Callable[[Result], object] | None = None,
    waiver: Waiver | Sequence[Waiver] | None = None,
    by: str | None = None,
    reason: str | None = None,
    progress: Callable[[Event], object] | None = None,
) -> Result:
    """Read, transform and check a product, then commit it to its ports in order.

    Args:
        product: The product, or a bundle. Those that it reads run first.
        data: Takes the place of the one input, at the end of a chain of single-input products.
        sources: The same for several inputs, by their names or by the ids of upstream products. For a bundle,
            by the ids of its members.
        members: Those of a bundle that are delivered. The others stay as they are released.
        business_date: The date that the delivery is for, or its period: `2026-05`, `2026-W19`, `2026-05-04T13:00Z`.
        partition: The value that the delivery is for, if the product has an `Each`.
        write: Whether to write anything. Without it, this is `check`.
        stop_on_failure: Whether a run that fails raises. Otherwise its result is returned.
        evidence: A folder for one JSON record of each run. The default is `DATARAFT_EVIDENCE`.
        cache: Whether to skip a delivery that the current release already holds.
        full: For a product with changes: read all of the source, and delete the rows that it no longer has.
        upstream: Whether the products that it reads run first. Otherwise their releases are read.
        replay: Whether products with an archive read the last files of their slice from there, and not their source.
        lake: A lake, its path or another target, in place of all of the product's ports. Nothing else is written:
            upstream products pass their gates and touch no port.
        execution: Takes the place of the product's own.
        notify: Called once with the result. If it raises, that only warns.
        waiver: Lets named checks fail for the one delivery whose digest it names.
        by, reason: Who runs it and why, for the lake's log.
        progress: Called with an `Event` at each stage.

    Returns:
        What the run did. For a bundle, it is a `BundleResult`.

    Raises:
        DefinitionError: A definition or an argument is wrong. Nothing has been read.
        BlockedError: The gate refused the delivery. This and the following errors have `.result`.
        SourceError: An input could not be read. It is a `MissingSourceError` if it has not arrived.
        TransformError: A step failed.
        PublishError: A port could not be written.
    """
    options: dict[str, Any] = {
        "partition": partition,
        "write": write,
        "cache": cache,
        "full": full,
        "upstream": upstream,
        "replay": replay,
        "by": by,
        "reason": reason,
    }
    events = begin(product, business_date, data, sources, members, lake, execution, evidence, waiver, **options)
    return finish(events, stop_on_failure, notify if write else None, progress)


def begin(
    product: Product | Bundle,
    business_date: date | str | None,
    data: Any = None,
    sources: Mapping[str, Any] | None = None,
    members: Sequence[str] | None = None,
    lake: Any = None,
    execution: ExecutionConfig | None = None,
    evidence: Path | None = None,
    waiver: Waiver | Sequence[Waiver] | None = None,
    **options: Any,
) -> Generator[Event]:
    """Return the events of a run, which goes on as they are asked for. The arguments are those of `run`."""
    plan, waivers = _plan(product, execution, data, sources, members, lake), one_or_many(waiver)
    if not all(isinstance(item, Waiver) for item in waivers):
        raise DefinitionError("waiver= takes a Waiver, or a list of them.")
    if not all(isinstance(options.get(name), str | None) for name in ("by", "reason")):
        raise DefinitionError("by= and reason= take text.")
    if options.get("replay"):
        is_given = data is not None or sources or lake is not None
        if is_given or not any(each.archive for each in graph(*products_in([product])).values()):
            raise DefinitionError("replay= needs a product with archive=True, and takes no data=, sources= or lake=.")
    if isinstance(plan, BundlePlan):
        return execute_bundle(plan, options_for(plan.own, business_date, evidence, waivers=waivers, **options))
    return execute((plan, options_for(plan, business_date, evidence, waivers=waivers, **options)))


def check(product: Product | Bundle, data: Any = None, **options: Any) -> Result:
    """Run the gate, and write nothing.

    Args:
        product: The product.
        data: Takes the place of its input.
        **options: Those of `run`.

    Returns:
        What the gate found. Bad data is a result, not an exception.

    Raises:
        DefinitionError: A definition or an argument is wrong.
    """
    if options.pop("write", False):
        raise DefinitionError("check writes nothing. Use run to publish.")
    return run(product, data, **{"stop_on_failure": False, **options}, write=False)


def publish(product: Product | Bundle, to: Any = None, **options: Any) -> Result:
    """Run a product into `to`, else into its own ports, else into the lake `./lake`.

    Args:
        product: The product.
        to: A target, or the path of a file or a lake.
        **options: Those of `run`, whose result and errors this has too.
    """
    parts = product.members if isinstance(product, Bundle) else [product]
    config = config_of(product.as_product if isinstance(product, Bundle) else product, options.get("execution"))
    if to is None and not any(part.outputs for part in parts) and config.lake is None:
        return run(product, **{**options, "execution": config.replace(lake="lake")})
    if is_path(to):
        to = as_lake(as_target(to), config.layer)
    return run(product, **{"lake": to, **options})


def validate(
    product: Product | Bundle,
    data: Any = None,
    *,
    sources: Mapping[str, Any] | None = None,
    members: Sequence[str] | None = None,
    business_date: date | str | None = None,
    partition: str | None = None,
    cache: bool = False,
    lake: Any = None,
    execution: ExecutionConfig | None = None,
) -> None:
    """Find every mistake that `run` would refuse at its start. No row is read, and nothing is written.

    The arguments are those of `run`. Data and a business date that each run is given need not be given here.

    Raises:
        DefinitionError: Its `problems` are the mistakes in the product and in all that it reads.
    """
    plan = _plan(product, execution, data, sources, members, lake)
    if isinstance(plan, BundlePlan):
        validation.validate_bundle(
            plan, options_for(plan.own, business_date, None, partition, cache=cache), about_to_run=False
        )
    else:
        validation.validate([plan], options_for(plan, business_date, None, partition, cache=cache), about_to_run=False)


def _plan(
    subject: Product | Bundle, execution: ExecutionConfig | None, data: Any, sources: Any, members: Any, lake: Any
) -> Plan | BundlePlan:
    if not isinstance(subject, Bundle):
        if members is not None:
            raise DefinitionError("members= is for a bundle.")
        return plan_for(subject, execution, data, sources, lake)
    if data is not None:
        raise DefinitionError(
            f"A bundle has several inputs. Pass sources= with its members' ids: {choices(subject.products)}."
        )
    return bundle_plan(subject, execution, sources, members, lake)


def last_failure(clear: bool = False) -> Result | None:
    """Return the latest result in this process that was blocked, missing or in error.

    Args:
        clear: Whether to forget it, and with it the rows that it holds.
    """
    found = next(iter(_last_failure), None)
    if clear:
        _last_failure.clear()
    return found


def finish(
    events: Iterable[Event],
    stop_on_failure: bool,
    notify: Callable[[Result], object] | None = None,
    progress: Callable[[Event], object] | None = None,
) -> Result:
    """Let a run go to its end, and return the result of its last event."""
    with interruptible():
        for event in events:
            if progress:
                progress(event)
    result = event.result
    if not result.ok:
        _last_failure.append(result)
    if notify:
        try:
            notify(result)
        except Exception as error:
            warnings.warn(f"notify failed for run {result.run_id}: {explain(error)}", stacklevel=3)
    if stop_on_failure:
        result.raise_for_status()
    return result
