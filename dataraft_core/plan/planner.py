"""Making the plans of a product and of all that it needs. No product is copied, and no row is read."""

import contextlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from dataraft_core.definition.input import Input
from dataraft_core.definition.port import ExecutionConfig, Output
from dataraft_core.definition.product import Product
from dataraft_core.definition.protocols import is_path
from dataraft_core.definition.view import View
from dataraft_core.errors import DataRaftError, DefinitionError, refuse
from dataraft_core.plan.adapter import Port
from dataraft_core.plan.graph import graph
from dataraft_core.plan.inputs import PlannedInput, PublishedInput, input_of
from dataraft_core.plan.overrides import Slot
from dataraft_core.plan.plan import Plan, ProductInput, ports_key
from dataraft_core.plan.reading import Reading, runs_first
from dataraft_core.plan.validation import needs_releases, wiring_problems
from dataraft_core.storage.workdir import Workdir


class Shorthands(Protocol):
    """Turns bare paths into adapters, which this layer knows only by protocol."""

    def as_source(self, value: Any, replacing: Any = None) -> Any: ...
    def as_target(self, value: Any) -> Any: ...
    def as_lake(self, value: Any, layer: str | None) -> Any: ...


@dataclass
class Planner:
    shorthands: Shorthands
    execution: ExecutionConfig
    replaced: Mapping[Slot, Any] = field(default_factory=dict)
    published: Callable[[Product], Any] | None = None
    """Gives the input that stands for an upstream product, which then does not run, or else None."""
    _plans: dict[str, Plan] = field(default_factory=dict)
    _sources: dict[str, Any] = field(default_factory=dict)
    _stand_ins: dict[str, Any] = field(default_factory=dict)
    _problems: list[str] = field(default_factory=list)

    def plan(self, root: Product, lake: Any = None) -> Plan:
        """Return the root's plan. `lake` takes the place of all of its ports."""
        for product in graph(root, needs=self._needs).values():
            if product is root or product.id not in self._plans:
                self._plans[product.id] = self._plan_one(product, product is root)
        plan, config = self._plans[root.id], self.execution
        if lake is not None:
            if is_path(lake):
                lake = self.shorthands.as_lake(lake, config.layer)
            ports = self.ports(root, {"primary": lake})
            own_key = ports_key(plan.ports)
            if ports_key(ports) != own_key:
                plan = replace(plan, bypassed=own_key)
            plan = replace(plan, ports=ports, is_redirected=True)
        elif config.lake is not None and not root.outputs:
            home = self.shorthands.as_lake(config.lake, config.layer)
            plan = replace(plan, ports=self.ports(root, {"primary": home}))
        if self._problems:
            refuse([*self._problems, *wiring_problems(self._plans.values())])
        self._plans[root.id] = plan
        return plan

    def _given(self, product: Product) -> dict[str, Any]:
        """Return the inputs of the product and of its rules by name, with the overrides in place."""
        replaced = {name: new for (owner, name), new in self.replaced.items() if owner == product.id}
        return {**product.inputs, **product.rule_inputs, **replaced}

    def _needs(self, product: Product) -> list[Product]:
        values = [*self._given(product).values(), *(reference.to for reference in product.references.values())]
        return [value for value in values if isinstance(value, Product) and self._stand_in(value) is None]

    def _stand_in(self, product: Product) -> Any:
        if product.id not in self._stand_ins:
            self._stand_ins[product.id] = self.published(product) if self.published else None
        return self._stand_ins[product.id]

    def _plan_one(self, product: Product, is_root: bool) -> Plan:
        declared = {**product.inputs, **product.rule_inputs}
        read = {
            name: self._input(value, product, declared.get(name), product.readings.get(name))
            for name, value in self._given(product).items()
        }
        rule_inputs = {name: read[name] for name in product.rule_inputs}
        inputs = {name: source for name, source in read.items() if name in product.inputs or name not in rule_inputs}
        references = {name: self._input(rule.to, None, rule.to) for name, rule in product.references.items()}
        engine = self.execution.engine or "local"
        if not is_root and product.execution and product.execution.engine:
            engine = product.execution.engine
        ports = self.ports(product, product.outputs) or ({} if is_root else self._home_of(product))
        plan = Plan(product, inputs, references, product.transform, ports, engine, Workdir(self.execution.workdir))
        replaced = (name for name in product.inputs if (product.id, name) in self.replaced)
        overridden = {name: self._own_source(product.inputs[name]) for name in replaced}
        is_given = any(owner == product.id for owner, _ in self.replaced)
        return replace(plan, overridden=overridden, is_given=is_given, rule_inputs=rule_inputs)

    def _input(self, value: Any, consumer: Product | None, declared: Any, options: Input | None = None) -> PlannedInput:
        """Return what reads a value for a consumer or, with none, for a reference."""
        if consumer and isinstance(value, Product):
            options = options or Input(value)
        reading = Reading(bool(consumer and consumer.period), options)
        if isinstance(value, Product):
            if options and options.options and not self._has_lake(value):
                self._problems.append(f"Input({value.id}, ...) needs the first port of {value.id} to be a Lake.")
            if (stand_in := self._stand_in(value)) is not None:
                return input_of(stand_in, reading)
            if not (runs_first(value, consumer) if consumer else value.each is None):
                return self._published_input(self._plans[value.id], reading)
            return ProductInput(self._plans[value.id], reading)
        if not is_path(value):
            return input_of(self.shorthands.as_source(value), reading)
        try:
            if value is not declared:
                return input_of(self.shorthands.as_source(value, replacing=declared))
            # One path is one source, so it is read once.
            return input_of(self._sources.setdefault(os.fspath(value), self.shorthands.as_source(value)))
        except DefinitionError as error:
            self._problems += error.problems
            return PlannedInput()

    def _home_of(self, upstream: Product) -> dict[str, Port]:
        """Return the default lake as the port of an upstream product that has none, if it has been published there.

        Run in memory, it would bypass its corrections and rollbacks.
        """
        if self.execution.lake is None:
            return {}
        ports = self.ports(upstream, {"primary": self.shorthands.as_lake(self.execution.lake, self.execution.layer)})
        with contextlib.suppress(OSError, DataRaftError):
            if ports and ports["primary"].is_lake and ports["primary"].current_release():
                return ports
        return {}

    def _has_lake(self, product: Product) -> bool:
        """An orchestrator publishes a product with no ports to a lake of its own."""
        if not product.outputs:
            return self.published is not None
        return next(iter(self.ports(product, product.outputs).values()), Port(None, "", "")).is_lake

    def _own_source(self, value: Any) -> PlannedInput:
        """Return a source that is not read. Only its files matter, so a mistake in it is none of this run's."""
        if not isinstance(value, Product):
            with contextlib.suppress(DefinitionError):
                return input_of(self.shorthands.as_source(value))
        return PlannedInput()

    def _published_input(self, upstream: Plan, reading: Reading) -> PlannedInput:
        if not upstream.keeps_releases:
            self._problems.append(needs_releases(upstream.id, "Giving its partitions to a product with others"))
            return PlannedInput()
        return PublishedInput(upstream.first_port.release, reading)

    def ports(self, product: Product, outputs: Mapping[str, Any]) -> dict[str, Port]:
        ports = {}
        for number, (name, given) in enumerate(outputs.items()):
            output = given if isinstance(given, Output) else Output(given)
            try:
                target = self.shorthands.as_target(output.target)
                view = View.of(output.view, output.token_key) if output.view else None
                ports[name] = Port(target, name, product.id, number == 0, output.sla, product.changes is not None, view)
            except DefinitionError as error:
                self._problems += error.problems
        return ports
