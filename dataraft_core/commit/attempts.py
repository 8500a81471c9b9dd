"""The runs that failed before their first port. Each leaves a record beside the lake's tables, with no cell value.

A file's name has its slice, the version at which the log ended when the run began, and its place among the slice's
attempts. So a listing tells which are over: a later release ends an attempt, and so does a later record that says so.
"""

import contextlib
import getpass
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import date
from typing import Any, NamedTuple

from dataraft_core.definition import sla
from dataraft_core.definition.dates import as_business_date
from dataraft_core.definition.record import Record
from dataraft_core.definition.slice import WHOLE, Slice
from dataraft_core.delivery.parallel import in_parallel
from dataraft_core.errors import DefinitionError
from dataraft_core.plan.plan import Plan
from dataraft_core.storage.folder import Folder, split

FORMAT = 1
FAILED = ("blocked", "error")
_AREA = "_attempts"


@dataclass(frozen=True)
class Attempt:
    status: str
    """`blocked` or `error`. What ends one is `passed` or `abandoned`. A rebuild that needs a person is `left`."""
    run_id: str
    at: str
    business_date: str | None = None
    partition: str | None = None
    message: str = ""
    digest: str | None = None
    by: str | None = None
    reason: str | None = None
    account: str | None = None
    dagster_run_id: str | None = None
    is_given: bool = False
    """Its rows came with the call, and not from the product's source."""

    @classmethod
    def of(cls, status: str, run_id: str, record: Record, **more: Any) -> "Attempt":
        known = {name: getattr(record, name) for name in ("by", "reason", "account", "dagster_run_id")}
        day, value = record.slice.describe()
        return cls(status, run_id, sla.now().isoformat(), day, value, **known, **more)

    @property
    def slice(self) -> Slice:
        return Slice.of([self.business_date, self.partition])


class Listed(NamedTuple):
    """What the name of a record says."""

    slice_name: str
    number: int
    after: int
    status: str

    @property
    def file(self) -> str:
        return "@".join(map(str, self)) + ".json"


@dataclass(frozen=True)
class Attempts:
    """Those of one product or bundle."""

    folder: Folder

    @classmethod
    def beside(cls, table: Folder) -> "Attempts":
        layer, product = split(table.address, table.options)
        return cls(layer / _AREA / product)

    @classmethod
    def of(cls, plan: Plan, id: str | None = None) -> "Attempts":
        """Return those of a product or, with `id`, of its bundle. Without a lake they are in the workdir."""
        if not plan.follows_log:
            return cls(plan.workdir.folder("attempts") / plan.id)
        lake = plan.first_port.raw
        return cls.beside(lake.folder / lake.layer / (id or plan.id))

    @staticmethod
    def owners_in(layer: Folder) -> list[str]:
        return (layer / _AREA).names()

    def listed(self) -> list[Listed]:
        names = (name.removesuffix(".json").split("@") for name in self.folder.names())
        return sorted(Listed(name[0], int(name[1]), int(name[2]), name[3]) for name in names if len(name) == 4)

    def read(self, listed: list[Listed]) -> list[Attempt]:
        records = in_parallel(lambda each: self.folder.read_record(each.file, FORMAT) or {}, listed, spare=8)
        return [Attempt(**{name: said for name, said in record.items() if name != "format"}) for record in records]

    def add(self, part: Slice, after: int, attempt: Attempt) -> None:
        """Store a record for a slice. One that is no failure is stored only if it ends one."""
        own = [each for each in self.listed() if each.slice_name == part.file_name]
        if attempt.status not in FAILED and not (own and own[-1].status in FAILED and own[-1].after >= after):
            return
        number = own[-1].number + 1 if own else 1
        while not self.put(Listed(part.file_name, number, after, attempt.status), attempt):
            number += 1

    def put(self, name: Listed, attempt: Attempt) -> bool:
        """Store a record, unless its name is taken."""
        return self.folder.create_record(name.file, asdict(attempt), FORMAT)

    def find(self, run_id: str) -> tuple[Listed, Attempt] | None:
        """Return a run's attempt, if it is among the `last_failed`."""
        listed = last_failed(self.listed())
        return next((pair for pair in zip(listed, self.read(listed), strict=True) if pair[1].run_id == run_id), None)

    def abandon(self, run_id: str) -> bool:
        """End a run's attempt, if it is among the `last_failed`. Returns whether it is."""
        if found := self.find(run_id):
            listed, failed = found
            ending = Attempt(
                "abandoned", run_id, sla.now().isoformat(), failed.business_date, failed.partition, account=account()
            )
            self.put(listed._replace(number=listed.number + 1, status=ending.status), ending)
        return found is not None


def last_failed(listed: list[Listed]) -> list[Listed]:
    """Return the last attempt of each slice, unless a record has ended it."""
    last = {each.slice_name: each for each in listed}
    return [each for each in last.values() if each.status in FAILED]


def periods_failed(failed: list[Listed], version: int) -> Iterator[date]:
    """Yield the business dates of those of some attempts that began no later than a version."""
    for each in failed:
        if each.after <= version:
            with contextlib.suppress(DefinitionError):
                # A name has a hash after its date if it has a value.
                day, _, ending = each.slice_name.rpartition("-")
                yield as_business_date(day if len(ending) == 12 else each.slice_name)


def account() -> str | None:
    """Return the user of this process."""
    with contextlib.suppress(OSError, KeyError):
        return getpass.getuser()
    return None


def slice_attempted(plan: Plan, run: Slice) -> Slice:
    """Return the slice whose next delivery ends an attempt. A table that each delivery replaces has only one."""
    if plan.product.period or (plan.keeps_each_date and not plan.pulls):
        return run
    return Slice(value=run.value) if run.value else WHOLE
