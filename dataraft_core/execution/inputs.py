"""Gathering a product's inputs and references, running upstream products where needed."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from dataraft_core.definition.product import Product
from dataraft_core.definition.protocols import Context, capabilities_of, is_table
from dataraft_core.definition.release import Release
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.engines.local import LocalEngine as Engine
from dataraft_core.errors import BlockedError, DataRaftError, MissingSourceError, SourceError, wrap
from dataraft_core.execution import acquire
from dataraft_core.execution.describe import address_of, describe_input, describe_port
from dataraft_core.execution.result import Result
from dataraft_core.execution.retype import as_if_published


class StopRunError(Exception):
    """The result has been marked as failed, and the run goes no further."""


@dataclass
class Gatherer:
    """Works for one product's run. It yields each upstream product that it needs, and then finds it in `results`.

    `memo` is shared by the whole graph, so that each source is read once.
    """

    result: Result
    context: Context
    engine: Engine
    results: Mapping[str, Result]
    memo: dict[Any, tuple[Any, Delivery]] = field(default_factory=dict)

    def inputs(self) -> Generator[Product, None, dict[str, Delivery]]:
        product, found = self.result.definition, {}
        context = replace(self.context, contract=None) if product.transform else self.context
        for name, part in product.inputs.items():
            if isinstance(part, Product):
                part = yield from self._upstream(part)
                part = self._view(part, whole=not (product.daily and part.definition.daily))
            found[name] = self._read(name, part, context)
        return found

    def references(self) -> Generator[Product, None, dict[str, Delivery]]:
        found = {}
        for name, reference in self.result.definition.references.items():
            label, part, context = f"reference:{name}", reference.to, replace(self.context, contract=None)
            if isinstance(part, Product):
                published = self._published(label, part)
                part = published or self._view((yield from self._upstream(part)), whole=True)
            found[name] = self._read(
                label, acquire.ReleasePart(part, None) if isinstance(part, Release) else part, context
            )
        return found

    def _upstream(self, product: Product) -> Generator[Product, None, Result]:
        yield product
        upstream = self.results[product.id]
        if upstream.failure:
            raise self._failed_like(upstream, upstream.failure)
        self._note(upstream)
        return upstream

    def _note(self, upstream: Result) -> None:
        self.result.upstream |= {**upstream.upstream, upstream.product: upstream}

    def _failed_like(self, upstream: Result, failure: DataRaftError) -> StopRunError:
        self._note(upstream)
        kind = BlockedError if upstream.status == "blocked" else SourceError
        cause = None if upstream.error is failure else upstream.error
        self.result.fail(upstream.status, wrap(kind, f"{self.result.title} needs {upstream.product}", failure), cause)
        return StopRunError()

    def _view(self, upstream: Result, whole: bool) -> Any:
        """What a consumer sees of an upstream run: its delivery, or all partitions with that delivery among them."""
        product = upstream.definition
        if not (whole and product.partition_by and product.keeps_releases):
            return upstream
        if upstream.release:
            return acquire.ReleasePart(upstream.release, None)
        return _Described(lambda: as_if_published(upstream), describe_input(upstream))

    def _published(self, label: str, product: Product) -> Any:
        """What the product's first port holds now, if it can be read and holds anything."""
        if not hasattr(product.primary, "read") and not product.keeps_releases:
            return None
        try:
            if product.keeps_releases:
                return product.primary.release(product.id)
            context = replace(self.context, product=product.id, contract=product.contract)
            rows = self.engine.take_in(product.primary.read(context), context.scratch)
            return _Described(lambda: rows, describe_port(product, context))
        except (MissingSourceError, FileNotFoundError):
            return None
        except Exception as error:
            raise self._failed(label, error) from error

    def _read(self, name: str, part: Any, context: Context) -> Delivery:
        if isinstance(part, Result) and part.failure and part.delivery is None:
            raise self._failed_like(part, part.failure)
        try:
            if isinstance(part, Release):
                part = acquire.part_for(self.result.definition, part, context)
            self.result.inputs[name] = describe_input(part)
            if not is_table(part) and (address := address_of(part, context)):
                self.result.inputs[name]["address"] = address
            delivery = self._once(part, context)
        except Exception as error:
            raise self._failed(name, error) from error
        self.result.inputs[name] |= {**delivery.origin.about, "rows": delivery.rows}
        if not (context.contract and delivery.origin.notation):
            self.result.inputs[name]["columns"] = delivery.schema.names
        return delivery

    def _once(self, part: Any, context: Context) -> Delivery:
        # How text is read depends on the contract, and what a store of releases gives depends on the product.
        general, particular = id(part), (id(part), id(context.contract))
        if known := self.memo.get(general) or self.memo.get(particular):
            return known[1]
        delivery = self.engine.take_in(acquire.read(part, context), context.scratch)
        if isinstance(part, pa.RecordBatchReader) and not delivery.rows:
            raise SourceError("the stream is empty or was read before. Pass a table, or a function that opens it.")
        if is_table(part) or not capabilities_of(part).immutable:
            self.memo[particular if delivery.origin.notation else general] = (part, delivery)
        return delivery

    def _failed(self, name: str, error: Exception) -> StopRunError:
        absent = isinstance(error, MissingSourceError | FileNotFoundError)
        doing = "could not read its source" if name == "input" else f"could not read {name}"
        self.result.fail_with(
            MissingSourceError if absent else SourceError, doing, error, "missing" if absent else "error"
        )
        return StopRunError()


@dataclass(frozen=True)
class _Described:
    rows: Callable[[], Delivery]
    description: dict[str, Any]

    def read(self, context: Context) -> Delivery:
        return self.rows()

    def describe(self) -> dict[str, Any]:
        return self.description
