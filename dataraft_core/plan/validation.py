"""Finding the mistakes in a whole graph of plans, before anything is read."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date

import pyarrow as pa

from dataraft_core.definition import sla, sql
from dataraft_core.definition.pandera import is_pandera
from dataraft_core.definition.period import Period
from dataraft_core.definition.rule import Rule
from dataraft_core.definition.slice import WHOLE, Slice
from dataraft_core.errors import DefinitionError, choices, refuse
from dataraft_core.gate.promises import waivable
from dataraft_core.plan.adapter import Adapter, Port
from dataraft_core.plan.bundle import BundlePlan
from dataraft_core.plan.graph import walk
from dataraft_core.plan.place import Place
from dataraft_core.plan.plan import Options, Plan, ProductInput


def validate(roots: Sequence[Plan], options: Options, about_to_run: bool = True) -> None:
    """Raise one `DefinitionError` with every mistake. Only a plan that is about to run must have its data and date."""
    plans = list(walk(roots))
    problems = list(_option_problems(roots[0], plans, options))
    for plan in walk(roots, _always_run) if options.upstream else roots:
        missing = list(missing_options(plan, options)) if about_to_run else []
        # An upstream member of a bundle is read as it is released, and needs nothing.
        if missing and (plan in roots or not plan.bundle_id()):
            problems += missing
        problems += run_problems(plan, options.business_date)
    problems += wiring_problems(plans, options.slice, with_ports=options.write)
    for plan in plans:
        if plan.engine == "spark":
            problems += _spark_problems(plan)
    refuse(problems)
    if options.write:
        refuse(_shared_table_problems(plans))


def validate_bundle(plan: BundlePlan, options: Options, about_to_run: bool = True) -> None:
    """Do the same for a bundle."""
    if options.cache:
        raise DefinitionError(f"{plan.bundle.id} needs no cache=True: an unchanged member keeps its release anyway.")
    validate([*(plan.members[id] for id in plan.delivered), plan.own], options, about_to_run)


def missing_options(plan: Plan, options: Options) -> Iterator[str]:
    """Yield what a run of the plan must still be given."""
    if not plan.inputs:
        yield f"{plan.id} has no source. Give it one, or pass data=."
    if not options.business_date and (users := list(date_users(plan, options.write))):
        yield f"{plan.id} needs a business_date, for {choices(users)}."
    each, context = plan.product.each, plan.context()
    if (
        each
        and not options.partition
        and (options.write or any(source.names_value(context) for source in plan.sources))
    ):
        yield f"{plan.id} needs a partition, since each {each.column} is delivered by itself."


def run_problems(plan: Plan, day: date | None) -> Iterator[str]:
    """Yield what keeps the plan from running for a business date."""
    if day and plan.product.period:
        yield from date_problems(plan.id, plan.product.period, day)
    if plan.inputs and plan.transform and not plan.product.inputs:
        yield from (f"Product {plan.id}: {problem}" for problem in plan.product.unknown_tables(plan.inputs))
    for source in plan.inputs.values():
        if isinstance(source, ProductInput) and source.whole and not source.plan.product.each:
            upstream = source.plan
            if upstream.product.partition_by and upstream.ports and not upstream.keeps_releases:
                yield needs_releases(upstream.id, f"Giving all partitions to {plan.id}")


def date_problems(product: str, period: Period, day: date) -> Iterator[str]:
    """Yield why a business date is none of a product's periods."""
    try:
        period.named(day)
    except DefinitionError as error:
        yield f"The business date does not suit {product}: {error}"
        return
    if not period.is_open(day):
        yield f"{period.label(day)} is closed in the calendar of {product}, so it has no delivery."
    elif not period.expects(day):
        bounds = {"start with": period.start, "end with": period.end}
        limits = " and ".join(f"{verb} {period.label(bound)}" for verb, bound in bounds.items() if bound)
        yield f"{period.label(day)} is outside the dates of {product}, which {limits}."


def wiring_problems(plans: Iterable[Plan], run: Slice = WHOLE, with_ports: bool = True) -> Iterator[str]:
    """Yield the mistakes in adapters and their addresses, which hold for any run."""
    taken: dict[Place, str] = {}
    for plan in plans:
        checks = [rule.check for rule in plan.product.rules.values() if isinstance(rule, Rule)]
        checks = [check for check in checks if not is_pandera(check)]
        adapters = [*plan.sources, *map(Adapter, [*plan.transform, *checks])]
        if with_ports:
            adapters += [*plan.ports.values(), *map(Adapter, plan.product.catalogs)]
        context = plan.context(run=run)
        for adapter in adapters:
            yield from (f"{plan.id}: {problem}" for problem in adapter.problems(context))
        yield from _parameter_problems(plan)
        if not (with_ports and plan.ports):
            continue
        read = [place for source in _all_sources(plan) for place in source.places(context)]
        for port in plan.ports.values():
            yield from port.port_problems(context)
            yield from _partition_problems(plan, port)
            yield from _change_problems(plan, port)
            if port.is_first and plan.product.history_rules and not port.is_lake:
                yield f"{plan.id} has a history rule, so its first port must be a Lake, which keeps earlier deliveries."
            if port.is_first and plan.product.archive and not port.is_lake:
                yield f"{plan.id} has archive=True, so its first port must be a Lake, which keeps the files."
            for place in port.places(context):
                if any(source.covers(place) for source in read):
                    yield f"Writing {port} would overwrite an input: {place.shown}."
                if taken.setdefault(place, str(port)) != str(port):
                    yield f"Both {taken[place]} and {port} write to {place.shown}."


def needs_releases(product: str, feature: str) -> str:
    return f"{feature} needs releases, so the first port of {product} must keep them, as Lake and Rds do."


def date_users(plan: Plan, write: bool) -> Iterator[str]:
    """Yield the parts of a plan that cannot do without a business date."""
    if any(source.dated for source in plan.sources):
        yield "the path of a source"
    if any(isinstance(step, str) and sql.query(step).dated for step in plan.transform):
        yield "its transform"
    if not write:
        return
    if plan.product.period:
        yield f"its {type(plan.product.period).__name__.lower()} partitions"
    for name, port in plan.ports.items():
        if port.sla or port.dated or (port.view and port.view.query.dated):
            yield f"the port {name}"
    for name, rule in plan.product.rules.items():
        if isinstance(rule, Rule) and rule.dated:
            yield f"the rule {name}"


def _option_problems(root: Plan, plans: Sequence[Plan], options: Options) -> Iterator[str]:
    if options.cache and not root.product.code_version:
        yield f"cache=True needs a code_version on {root.id}, since a change to Python code cannot be seen."
    if options.cache and options.write and not root.keeps_releases:
        yield needs_releases(root.id, "cache=True")
    if options.full and not any(plan.product.changes for plan in plans):
        yield f"full=True is for a product with changes. Every delivery of {root.id} is whole already."
    if waived := [name for waiver in options.waivers for name in waiver.checks]:
        allowed = dict.fromkeys(name for plan in plans for name in waivable(plan.product))
        for name in waived:
            if name not in allowed:
                yield f"{name!r} cannot be waived. These can: {choices(allowed)}."


def _always_run(plan: Plan) -> list[Plan]:
    """A referenced product that has a port may already be published, and then it does not run."""
    read = [
        source.plan
        for source in (*plan.inputs.values(), *plan.rule_inputs.values())
        if isinstance(source, ProductInput)
    ]
    return [upstream for upstream in plan.upstream if not upstream.ports or upstream in read]


def _all_sources(plan: Plan) -> list[Adapter]:
    return [source for member in walk([plan]) for source in member.sources]


def _partition_problems(plan: Plan, port: Port) -> Iterator[str]:
    product, each = plan.product, plan.product.each
    restates = product.period and product.period.restated
    if port.is_first and (each or restates) and not port.is_lake:
        yield f"{plan.id} has {'Each' if each else 'covers'}, so its first port must be a Lake."
        return
    if restates and port.mode == "append":
        yield f"The deliveries of {plan.id} overlap, so the port {port.name} would add each row again. Let it replace."
    if not product.partition_by or port.mode != "replace":
        return
    erases = f"Each delivery to {port} would erase the other partitions."
    names_value = port.names_value(plan.context())
    if each and not (port.takes_slices or names_value):
        if product.period or port.dated or not port.capabilities.partitions:
            yield f"{erases} Use a file with {each.mark} in its path, a lake or a database."
    elif not product.period:
        if names_value:
            return
        if port.dated or not port.capabilities.partitions:
            yield f"{erases} Use a lake or a database."
    elif not (port.capabilities.partitions or port.capabilities.periods):
        yield f"{erases} Use a file with {{business_date}} in its path, a lake or a database."
    elif problem := port.period_problem(product.period, plan.context().period_type or pa.date32()):
        yield f"{plan.id} cannot have the port {port.name}: {problem}"


def _change_problems(plan: Plan, port: Port) -> Iterator[str]:
    if not plan.product.changes:
        return
    if port.is_first and not port.is_lake:
        yield (
            f"{plan.id} has changes, so its first port must be a Lake, which keeps the cursor and the deleted keys. "
            f"Put one before the port {port.name}."
        )
    elif not port.is_first and port.mode != "replace":
        yield (
            f"{plan.id} has changes, which the port {port.name} cannot merge: it would only add rows. Leave out "
            "mode='append'. A target of your own gets the whole table if it has Capabilities(idempotent=True)."
        )


def _parameter_problems(plan: Plan) -> Iterator[str]:
    queries = [sql.query(step) for step in plan.transform if isinstance(step, str)]
    queries += [rule.sql for rule in plan.product.rules.values() if isinstance(rule, Rule) and rule.sql]
    names = {name for query in queries for name in query.parameters}
    views = (port.view.query for port in plan.ports.values() if port.view)
    if not plan.product.each and any("partition" in query.parameters for query in (*queries, *views)):
        yield f"{plan.id} has no Each in partition_by, so its SQL cannot use $partition."
    if names & {"period_start", "period_end"}:
        period = plan.product.period
        try:
            plan.context(run=Slice(period.at(sla.now()) if period else None)).bounds()
        except DefinitionError as error:
            yield from error.problems


def _shared_table_problems(plans: Sequence[Plan]) -> Iterator[str]:
    """Two addresses may lead to one table, which only the database can tell. So this may connect, but reads no row."""
    earlier: list[Port] = []
    for plan in plans:
        for port in plan.ports.values():
            if not port.has("shared_table"):
                continue
            for source in _all_sources(plan):
                if table := port.shared_table(source):
                    yield f"Writing {port} would overwrite an input: the table {table}."
            for other in earlier:
                if table := port.shared_table(other):
                    yield f"Both {other} and {port} write to the table {table}."
            earlier.append(port)


def _spark_problems(plan: Plan) -> Iterator[str]:
    product = plan.product
    parts = ["its transform"] if plan.transform else []
    parts += [f"the source {name}" for name, source in plan.inputs.items() if not source.runs_on_spark()]
    for name, rule in product.rules.items():
        if isinstance(rule, Rule) and not (rule.sql and rule.sql.scope == "row"):
            parts.append(f"the rule {name}, which needs the whole delivery")
    if product.changes:
        parts.append("its changes, which only the local engine merges")
    if column := product.each.column if product.each else product.value_column:
        parts.append(f"the partitions by {column}")
    if product.period and product.period.restated:
        parts.append("deliveries that cover several days")
    parts += [f"the port {name}" for name, port in plan.ports.items() if not port.is_lake]
    yield from (f"Spark cannot distribute this part of {plan.id}: {part}." for part in parts)
    if not plan.workdir.root.local:
        yield "Spark needs a workdir on a file system that its executors share."
