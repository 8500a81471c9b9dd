"""Running a graph of products: inputs, transform, gate, ports, evidence. Every interface comes through here."""

import contextlib
import functools
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from dataraft_core.definition.check import Check
from dataraft_core.definition.product import Product
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.rule import Waiver
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.digest import content_digest, delivery_digest
from dataraft_core.delivery.sql import diagnose
from dataraft_core.engines.local import LocalEngine as Engine
from dataraft_core.errors import DataRaftError, PublishError, SourceError, SuspectError, TransformError, refuse
from dataraft_core.execution import cache, plan
from dataraft_core.execution.acquire import partitions_of
from dataraft_core.execution.announce import conclude
from dataraft_core.execution.commit import begun, commit_ports, new_journal
from dataraft_core.execution.describe import provenance
from dataraft_core.execution.evidence import write_evidence
from dataraft_core.execution.inputs import Gatherer, StopRunError
from dataraft_core.execution.preflight import preflight
from dataraft_core.execution.rejects import write_rejects
from dataraft_core.execution.result import Result
from dataraft_core.execution.retype import _released_types
from dataraft_core.execution.settings import Event, Settings, enter, new_run_id
from dataraft_core.execution.transform import apply_step
from dataraft_core.gate.findings import Findings
from dataraft_core.gate.gate import inspect_delivery
from dataraft_core.interrupts import raise_if_interrupted
from dataraft_core.storage.scratch import Scratch


def execute(root: Product, settings: Settings) -> Generator[Event, None, Result]:
    """Validate the graph, then run it. A mistake in the definitions raises; all else ends in the result."""
    plan.validate(root, settings)
    products = plan.graph(root).values()
    engines = {product.id: engine_named(_engine_name(product, root, settings)) for product in products}
    if any(engine.name != "local" for engine in engines.values()):
        refuse(
            [] if settings.workdir.root.local else ["Spark needs a workdir on a file system that its executors share."]
        )
        scratch = settings.workdir.scratch(copies="none")
    else:
        publishing = settings.write and any(product.outputs for product in products)
        scratch = settings.workdir.scratch() if publishing else Scratch()
    return (yield from _Graph(settings, engines, scratch).run(root))


def engine_named(name: str) -> Engine:
    if name == "spark":
        from dataraft_core.engines.spark import SparkEngine

        return SparkEngine()
    return Engine()


def _engine_name(product: Product, root: Product, settings: Settings) -> str:
    return (product is not root and product.execution and product.execution.engine) or settings.engine


@dataclass
class _Graph:
    settings: Settings
    engines: Mapping[str, Engine]
    scratch: Scratch
    results: dict[str, Result] = field(default_factory=dict)
    memo: dict[Any, tuple[Any, Delivery]] = field(default_factory=dict)

    def run(self, root: Product) -> Generator[Event, None, Result]:
        """A run that yields a product waits while that one runs. They are stacked here, so depth is no limit."""
        running = [self._run_one(root, self.settings)]
        try:
            while running:
                step = next(running[-1], None)
                if step is None:
                    running.pop()
                elif isinstance(step, Event):
                    yield step
                elif step.id not in self.results:
                    settings = replace(self.settings, run_id=new_run_id(), ports=None, carried=(), note={})
                    refuse(plan.run_problems(step, settings))
                    running.append(self._run_one(step, settings))
        finally:
            for unfinished in reversed(running):
                unfinished.close()
            self.memo.clear()
        return self.results[root.id]

    def _run_one(self, product: Product, settings: Settings) -> Generator[Event | Product]:
        engine = self.engines[product.id]
        result = Result(
            product, settings.run_id, settings.business_date, engine.name, workdir=settings.workdir.root.address
        )
        context = Context(
            result.run_id,
            product.id,
            product.contract,
            settings.business_date,
            product.partition_column,
            scratch=self.scratch,
        )
        with contextlib.suppress(StopRunError):
            yield from _Run(result, context, settings, engine).steps(
                Gatherer(result, context, engine, self.results, self.memo)
            )
        self.results[product.id] = result
        yield from conclude(result, settings)


@dataclass(frozen=True)
class _Run:
    """One product's way from its inputs to its ports."""

    result: Result
    context: Context
    settings: Settings
    engine: Engine

    def steps(self, gatherer: Gatherer) -> Iterator[Event | Product]:
        result, product = self.result, self.result.definition
        publishing = self.settings.write and bool(product.outputs)

        yield enter(result, "reading")
        inputs = yield from gatherer.inputs()
        references = yield from gatherer.references()
        result.identify = functools.partial(_digest, product.id, result.business_date, inputs)
        with self._failing(SourceError, "could not read its source"):
            key = cache.cache_key(result) if publishing and product.keeps_releases else None
            if key and self.settings.cache and cache.reuse(result, key, self.settings.workdir):
                return

        if product.transform:
            yield enter(result, "transforming")
        delivery = self._transformed(inputs)

        yield enter(result, "checking")
        with self._failing(SourceError, "could not read its source"):
            types = _released_types(product) if product.partition_by and product.keeps_releases else {}
            findings = inspect_delivery(product, delivery, references, self.context, self.engine, publishing, types)
            findings = self._waived(findings)
        self._accept(findings)
        context, asked = self._fit_for_ports(findings)
        yield enter(result, "checked")

        if publishing:
            yield from self._publish(key, context, asked)
        else:
            result.status = "completed"

    def _transformed(self, inputs: dict[str, Delivery]) -> Delivery:
        product = self.result.definition
        if product.transform:
            inputs = {name: self._typed(name, rows) for name, rows in inputs.items()}
        current = next(iter(inputs.values())) if len(inputs) == 1 else None
        for number in range(len(product.transform)):
            with self._failing(TransformError, f"failed in step {number + 1} of its transform"):
                current = apply_step(product, number, inputs, current, self.context)
        assert current
        return current

    def _typed(self, name: str, rows: Delivery) -> Delivery:
        """A file that feeds a transform must be whole, and its text must fit the types that its source declares."""
        if not (rows.origin.notation or rows.origin.types):
            return rows
        with self._failing(SourceError, f"could not read {name}"):
            findings = inspect_delivery(Product(self.result.product), rows, {}, self.context, self.engine)
        if findings.blocked:
            self._accept(findings)
        return findings.kept

    def _waived(self, findings: Findings) -> Findings:
        result = self.result
        carried = [Waiver(**{**waiver, "digest": result.digest}) for waiver in self.settings.carried]
        for waiver in (*self.settings.waivers, *carried):
            before, findings = findings, findings.waive(waiver, str(result.digest))
            if any(findings.checks[name].status != check.status for name, check in before.checks.items()):
                result.waivers.append(waiver.describe())
        return findings

    def _accept(self, findings: Findings) -> None:
        """Take the gate's findings into the result, and stop if they block."""
        raise_if_interrupted()
        result = self.result
        result.findings, result.checks, result.rows = findings, findings.checks, findings.kept.rows
        result.rows_read = findings.read.rows + len(findings.read.origin.flaws)
        if self.settings.write:
            with self._failing(PublishError, "could not store its rejected rows"):
                write_rejects(result, self.settings.workdir)
        if findings.blocked:
            result.block()
            raise StopRunError
        result.delivery = findings.kept

    def _fit_for_ports(self, findings: Findings) -> tuple[Context, list[str]]:
        """The context for the ports. Stops the run if one of them could never take the delivery."""
        result, product = self.result, self.result.definition
        if not product.outputs:
            return self.context, []
        with self._failing(PublishError, "cannot be published"):
            context = replace(self.context, partitions=partitions_of(result))
            try:
                return context, preflight(product, result.checked(), context, self.settings.ports or None)
            except SuspectError as error:
                failed = Check(error.check, "failed", 1, 1, error.finding)
        self._accept(replace(findings, checks={**findings.checks, failed.name: failed}))
        raise StopRunError

    def _publish(self, key: str | None, context: Context, asked: list[str]) -> Iterator[Event]:
        result, settings = self.result, self.settings
        with self._failing(PublishError, "could not be published"):
            result.delivery = self.engine.encode(result.checked(), self.context.scratch)
            record = {**provenance(result), **settings.note, "cache_key": key, "workdir": result.workdir}
            context = replace(context, provenance=record)
            journal = new_journal(result, context, settings)
            with begun(journal, result, context):
                if settings.evidence:
                    write_evidence(settings.evidence, result)
                yield from commit_ports(result, journal, context, fresh=True, asked=asked)
            if result.status == "blocked":
                write_rejects(result, settings.workdir)
                result.block()

    @contextlib.contextmanager
    def _failing(self, kind: type[DataRaftError], doing: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.result.fail_with(kind, doing, error)
            if self.result.failure and (hint := diagnose(error)):
                self.result.failure.args = (f"{self.result.title} {doing}: {hint}",)
            raise StopRunError from error


def _digest(product: str, business_date: Any, inputs: Mapping[str, Delivery]) -> str:
    return delivery_digest(product, business_date, {name: content_digest(rows) for name, rows in inputs.items()})
