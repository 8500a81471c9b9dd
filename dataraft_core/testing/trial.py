"""One adapter on empty storage, and the steps that proofs are made of."""

import functools
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import pyarrow as pa

from dataraft_core.api.run import run
from dataraft_core.definition.contract import Column, Contract
from dataraft_core.definition.period import Period
from dataraft_core.definition.port import ExecutionConfig
from dataraft_core.definition.product import Product
from dataraft_core.definition.protocols import Capabilities, Context, capabilities_of
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.pieces import Loader
from dataraft_core.execution.result import Result
from dataraft_core.plan.adapter import Port

PRODUCT = "conformance"
DAY = date(2026, 5, 4)
CONTRACT = Contract(
    {"id": "int64", "day": "date", "the note": Column("string", required=False), "amount": Column("float64", min=0)},
    key=["id"],
    allow_empty=True,
)
_NOTES = ["00420", None, 'a "quote", it\'s;\nnaïve', "NA", "+1 555 0100"]


def sample(ids: Iterable[int], day: date = DAY) -> pa.Table:
    """Rows whose values careless adapters are apt to change."""
    rows = [(number, day, _NOTES[number % len(_NOTES)], number * 0.1) for number in ids]
    return pa.table(list(zip(*rows, strict=True)) or [()] * len(CONTRACT.columns), schema=CONTRACT.schema)


def expect(truth: object, otherwise: str) -> None:
    """Unlike `assert`, it is not switched off by `python -O`."""
    if not truth:
        raise AssertionError(otherwise)


def expect_rows(found: pa.Table, wanted: pa.Table, when: str) -> None:
    """In any order."""
    expect(found.num_rows == wanted.num_rows, f"{when}, it has {found.num_rows} rows instead of {wanted.num_rows}")
    for row, right in zip(found.sort_by("id").to_pylist(), wanted.sort_by("id").to_pylist(), strict=True):
        expect(row == right, f"{when}, it has {row} instead of {right}")


@dataclass(frozen=True)
class Trial:
    make: Callable[[Path], Any]
    folder: Path
    fill: Callable[[Any, pa.Table], object] | None
    read: Callable[[Any, Context], Any] | None
    is_open: Callable[[Any], object] | None

    @functools.cached_property
    def adapter(self) -> Any:
        return self.make(self.folder)

    @property
    def claims(self) -> Capabilities:
        return capabilities_of(self.adapter)

    @property
    def port(self) -> Port:
        """The adapter as a run uses it."""
        return Port(self.adapter, "primary", PRODUCT)

    def anew(self) -> Any:
        """An adapter to the same storage that remembers nothing."""
        return self.make(self.folder)

    def context(self, run_id: str | None = None, day: date = DAY) -> Context:
        return Context(run_id or uuid.uuid4().hex, PRODUCT, CONTRACT, day)

    def publish(self, rows: pa.Table, day: date = DAY, period: Period | None = None, strict: bool = True) -> Result:
        """A whole run, with the adapter as its port."""
        product = Product(PRODUCT, rows, contract=CONTRACT, outputs=self.adapter, partition_by=period)
        # Both places are given, so that nothing reaches those that the environment names.
        execution, evidence = ExecutionConfig(workdir=f"{self.folder}-workdir"), f"{self.folder}-evidence"
        result = run(product, business_date=day, execution=execution, evidence=evidence, stop_on_failure=False)
        if strict and result.error:
            raise result.error
        return result

    def put(self, rows: pa.Table) -> None:
        expect(self.fill or self.claims.write, "it cannot write, so check_adapter needs fill=")
        if self.fill:
            self.fill(self.adapter, rows)
        else:
            self.publish(rows)

    def send(self, rows: pa.Table | Delivery, context: Context) -> Any:
        """One call of the adapter, as a retry makes it."""
        return self.port.write(Delivery.of(rows), context)

    def send_half(self, ids: Sequence[int], context: Context) -> None:
        """A delivery that cannot be read past its first rows."""
        try:
            self.send(Delivery(CONTRACT.schema, (*Delivery.of(sample(ids)).pieces, _BrokenPiece())), context)
        except Exception:
            return
        raise AssertionError("it reported success for a delivery that could not be read to its end")

    def held(self, day: date = DAY) -> pa.Table:
        """What the storage holds, typed by the contract. The key is left out so that doubled rows can be seen."""
        expect(self.read or self.claims.read, "it cannot read, so check_adapter needs read=")
        adapter, context = self.anew(), self.context(day=day)
        source = functools.partial(self.read, adapter, context) if self.read else adapter
        product = Product(PRODUCT, source, contract=CONTRACT.replace(key=()))
        result = run(product, business_date=day, write=False, stop_on_failure=False)
        if result.error:
            raise result.error
        return result.collect()

    def expect_held(self, rows: pa.Table, when: str) -> None:
        expect_rows(self.held(), rows, when)


class _BrokenPiece:
    rows = size = 1

    def loaders(self, columns: Sequence[str], encoded: bool) -> Iterator[tuple[int, Loader]]:
        yield self.rows, self._load

    def _load(self) -> pa.Table:
        raise OSError("The conformance suite broke this delivery on purpose.")
