"""What a run did, as its caller sees it."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import pyarrow as pa

from dataraft_core.changes.findings import ChangeFindings
from dataraft_core.definition.address import canonical
from dataraft_core.definition.frozen import FrozenDict
from dataraft_core.definition.made_from import passed_through
from dataraft_core.definition.protocols import EarlierRun
from dataraft_core.delivery.delivery import Delivery, Origin
from dataraft_core.display.printed import Printed
from dataraft_core.errors import DataRaftError, choices
from dataraft_core.execution.rejects import StoredRejects
from dataraft_core.execution.run_state import BundleState, RunState
from dataraft_core.gate.findings import Findings
from dataraft_core.prepare.window import partitions_of
from dataraft_core.storage.folder import split


@dataclass(frozen=True, eq=False, repr=False)
class Result(RunState, Printed, EarlierRun):
    """A read-only view of one run. It prints as a report, and can be another product's input.

    Attributes:
        run_id: Names the run in evidence, in releases and to `retry_ports`.
        status: `completed`, `published`, `cached`, `blocked`, `missing` or `error`. In an `Event`, also `running`.
        checks: Each check's verdict, by name.
        changes: How many rows were inserted, updated, deleted and unchanged, if the product has changes.
        rows_replaced: How many published rows the delivery takes the place of, if the first port says.
        ports: Each port's receipt, by name.
        unfinished: Whether the rows are kept for ports that lack them.
        release: The release that the first port made, if it keeps releases.
        upstream: The results of the upstream products that ran, by id.
        reject_file: The Parquet file of the rows that blocked the run or were set aside.
        report_file: The report for the sender, which a blocked run writes beside its reject file.
        lifecycle: Each state that the run entered, and when.
        error: What went wrong. An adapter's own exception is kept here unchanged.
        failure: What `raise_for_status` raises. Its message is safe to log.
    """

    def collect(self) -> pa.Table:
        """Return the rows that passed the gate: of changes, those inserted or updated. Raises if none did."""
        return self.checked().collect()

    def to_pandas(self) -> Any:
        """Return the rows that passed the gate, as a pandas frame. Raises the run's error if none did."""
        return self.checked().to_pandas()

    def checked(self) -> Delivery:
        """Return the rows that passed the gate, without loading them. Raises the run's error if none did."""
        if self.delivery is None:
            self.raise_for_status()
            raise DataRaftError(f"Run {self.run_id} no longer holds its rows. Read them from one of its ports.")
        return self.delivery

    def as_input(self) -> Delivery:
        """Return what another product reads of it: the rows that passed or, if those are changes, the whole table."""
        if self.definition.changes and self.release:
            return Delivery.of(self.release.delivery())
        rows = self.checked()
        if isinstance(self.findings, ChangeFindings):
            return replace(self.findings.merge.table, origin=Origin(stands="whole"))
        return rows

    def failing_rows(self, name: str | None = None) -> pa.Table:
        """Return the rows that broke a check, each with its place in the delivery and all checks that it broke.

        Args:
            name: The check. By default, every check that failed or set rows aside.

        Raises:
            DefinitionError: There is no such check.
        """
        return self._rejects().failing_rows(name)

    def quarantined(self) -> pa.Table:
        """Return the rows that the gate set aside."""
        return self._rejects().quarantined()

    def write_report(self, path: str | os.PathLike[str]) -> str:
        """Write a report for the person who sent the delivery: the verdict, and each problem with its lines.

        Args:
            path: Ends in `.html` for a page, or in `.xlsx` for a workbook that has their table with the bad cells
                marked. If a problem has more rows than are shown, all are listed in `<name>.rows.csv` beside it.

        Returns:
            The report's address.

        Raises:
            DefinitionError: The path has another ending, or is that of a workbook which holds data.
        """
        from dataraft_core.execution.sender.write import write_report

        return write_report(self, *split(canonical(path)))

    def raise_for_status(self) -> None:
        """Raise the run's error, if it was blocked, missing or in error."""
        if self.failure:
            raise self.failure

    def describe_as_input(self) -> dict[str, Any]:
        described: dict[str, Any] = {"kind": "result", "product": self.product, "run_id": self.run_id}
        if self.delivery:
            partitions = partitions_of(self.plan, self.record, self.delivery)
            described["slices"] = [part.describe() for part in self.plan.change.slices(partitions)]
        if self.release:
            return described | self.release.describe()
        if self.record.bundle:
            return described | {"uri": self.plan.first_port.place(self.plan.context()).shown}
        if through := passed_through(self.product, self.record):
            described["through"] = through
        return described | {"address": next((receipt.address for receipt in self.ports.values()), None)}

    def _rejects(self) -> Findings | StoredRejects:
        if self.findings:
            return self.findings
        if self.delivery is None and self.reject_file and self.ok:
            raise DataRaftError(f"Run {self.run_id} holds no rows now. The failing ones are in {self.reject_file}")
        return StoredRejects(self.checks, self.checked(), self.reject_file)

    def renderable(self, reword: Callable[[str], str] = str) -> Any:
        """Return the report that it prints as, for rich. `reword` is applied to messages and addresses."""
        from dataraft_core.execution.report import renderable

        return renderable(self, reword)

    def __rich__(self) -> Any:
        return self.renderable()


@dataclass(frozen=True, eq=False, repr=False)
class BundleResult(BundleState, Result):
    """A read-only view of one run of a bundle. Its `checks` are the bundle's own, and `rule_errors` covers the members.

    Attributes:
        members: The result of each member that was delivered, by id. One that passed its gate, in a run that was
            stopped before the lake, is `completed`. One that is unchanged is `cached`.
        release: The bundle's release, which gives each member's by its id.
    """

    members: Mapping[str, Result] = FrozenDict()

    def checked(self) -> Delivery:
        """Raise, since only the members have rows."""
        self.raise_for_status()
        raise DataRaftError(f"A bundle has no rows of its own. Ask one of its members: {choices(self.members)}.")

    def as_input(self) -> Delivery:
        """Raise, since only the members have rows."""
        return self.checked()

    def renderable(self, reword: Callable[[str], str] = str) -> Any:
        """Return the reports of the members, and then the bundle's own."""
        from dataraft_core.execution.bundle_report import renderable

        return renderable(self, reword)


State = Literal["reading", "transforming", "checking", "checked", "publishing", "committed", "waiting", "finished"]


@dataclass(frozen=True)
class Event:
    """A run has entered a state. The last event of a call is the `finished` of the product that was asked for.

    Attributes:
        result: The run as it stands. It may be that of an upstream product, or an earlier one that a port waited for.
        state: `reading`, `transforming`, `checking`, `checked`, `publishing`, `committed` or `finished`.
            A period of a range is `waiting` between its lake and its later ports.
        port: The port, for `publishing` and `committed`.
    """

    result: Result
    state: State
    port: str | None = None
