"""Running, checking and publishing a product."""

import os
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date
from typing import Any

from dataraft_core.api.overrides import ports_key, with_destination, with_inputs
from dataraft_core.api.shorthand import as_target, resolved
from dataraft_core.definition.frozen import one_or_many
from dataraft_core.definition.port import ExecutionConfig
from dataraft_core.definition.product import Product
from dataraft_core.definition.protocols import is_path
from dataraft_core.definition.rule import Waiver
from dataraft_core.definition.sla import as_date
from dataraft_core.errors import DefinitionError, explain
from dataraft_core.execution.executor import execute
from dataraft_core.execution.result import Result
from dataraft_core.execution.settings import Event, Settings
from dataraft_core.interrupts import interruptible
from dataraft_core.lake.lake import Lake
from dataraft_core.storage.folder import Folder
from dataraft_core.storage.workdir import Workdir

Place = str | os.PathLike[str]

_last_failure: deque[Result] = deque(maxlen=1)


def run(
    product: Product,
    data: Any = None,
    *,
    sources: Mapping[str, Any] | None = None,
    business_date: date | str | None = None,
    write: bool = True,
    stop_on_failure: bool = True,
    evidence: Place | None = None,
    cache: bool = False,
    lake: Any = None,
    execution: ExecutionConfig | None = None,
    notify: Callable[[Result], object] | None = None,
    waiver: Waiver | Sequence[Waiver] | None = None,
    progress: Callable[[Event], object] | None = None,
) -> Result:
    """Read, transform and check a product, then commit it to its ports in order.

    A run that fails raises, and the error has `.result`. With `stop_on_failure=False` the result is returned instead.
    """
    own = with_inputs(resolved(product), data, sources)
    graph = with_destination(own, lake, config_of(product, execution))
    waivers = one_or_many(waiver)
    if not all(isinstance(item, Waiver) for item in waivers):
        raise DefinitionError("waiver= takes a Waiver, or a list of them.")
    note = {"bypassed": ports_key(own)} if lake is not None and ports_key(graph) != ports_key(own) else {}
    settings = settings_for(
        product, execution, business_date, evidence, write=write, cache=cache, waivers=waivers, note=note
    )
    return finish(execute(graph, settings), stop_on_failure, notify if write else None, progress)


def check(product: Product, data: Any = None, **options: Any) -> Result:
    """Run the gate and write nothing. Bad data is a result, not an exception."""
    if options.pop("write", False):
        raise DefinitionError("check writes nothing. Use run to publish.")
    return run(product, data, **{"stop_on_failure": False, **options}, write=False)


def publish(product: Product, to: Any = None, **options: Any) -> Result:
    """Run into `to`, else into the product's ports, else into the lake `./lake`."""
    config = config_of(resolved(product), options.get("execution"))
    if to is None and not product.outputs and config.lake is None:
        to = Lake("lake", config.layer or "products")
    return run(product, **{"lake": as_target(to), **options})


def last_failure(clear: bool = False) -> Result | None:
    """The latest result in this process that was blocked, missing or in error."""
    found = _last_failure[0] if _last_failure else None
    if clear:
        _last_failure.clear()
    return found


def config_of(product: Product, execution: ExecutionConfig | None) -> ExecutionConfig:
    if execution is not None and not isinstance(execution, ExecutionConfig):
        raise DefinitionError(f"execution= takes an ExecutionConfig, not a {type(execution).__name__}.")
    return execution or product.execution or ExecutionConfig()


def settings_for(
    product: Product,
    execution: ExecutionConfig | None = None,
    business_date: date | str | None = None,
    evidence: Place | None = None,
    **more: Any,
) -> Settings:
    config = config_of(product, execution)
    day = None if business_date is None else as_date(business_date)
    return Settings(
        Workdir(config.workdir), day, evidence=evidence_folder(evidence), engine=config.engine or "local", **more
    )


def evidence_folder(evidence: Place | None) -> Folder | None:
    address = evidence or os.environ.get("DATARAFT_EVIDENCE")
    if address and not is_path(address):
        raise DefinitionError(f"evidence= takes the path of a folder, not a {type(address).__name__}.")
    return Folder(address) if address else None


def finish(
    events: Iterable[Event],
    stop_on_failure: bool,
    notify: Callable[[Result], object] | None = None,
    progress: Callable[[Event], object] | None = None,
) -> Result:
    """Let a run go to its end. The last event is always the root's."""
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
