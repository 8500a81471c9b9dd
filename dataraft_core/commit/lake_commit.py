"""The commit to the lake, which is a run's commit point. Before it nothing is owed."""

import contextlib
from dataclasses import dataclass, replace
from typing import Any

from dataraft_core.commit.arrivals import Arrivals
from dataraft_core.commit.changes import on_current_release
from dataraft_core.commit.part import Part
from dataraft_core.commit.preflight import ask_port
from dataraft_core.commit.repeats import Repetition, repetition
from dataraft_core.commit.retained import Retained, reopened
from dataraft_core.definition.decision import Publishing
from dataraft_core.delivery.partitions import only_partitions
from dataraft_core.errors import DataRaftError, OvertakenError, PublishError, UnfitError
from dataraft_core.interrupts import raise_if_interrupted
from dataraft_core.prepare.window import has_window, partitions_of

_ATTEMPTS = 50


@dataclass(frozen=True)
class Basis:
    """What a run's commit depends on in the log. If another commit changes that, it is worked out again."""

    repetition: Repetition
    partitions: tuple[Any, ...] | None
    """Those that it replaces."""
    is_superseded: bool = False
    """It was retained, and all of its slices have been published since."""

    @classmethod
    def of(cls, part: Part) -> "Basis":
        checked, plan, partitions = part.checked, part.plan, part.checked.context.partitions
        if has_window(plan, checked.record) and checked.delivery:
            partitions = partitions_of(plan, checked.record, checked.delivery, part.log.current_release())
            checked = replace(checked, context=replace(checked.context, partitions=partitions))
        is_again = part.journal is not None or checked.record.bundle is not None
        repeated = repetition(checked, part.followers, even_if_finished=is_again)
        if repeated.release or not part.journal:
            return cls(repeated, partitions)
        overtaken, slices = (
            Retained(plan, part.log).overtaken(part.journal, part.follows),
            plan.change.slices(partitions),
        )
        if overtaken and partitions:
            partitions = tuple(name for name, own in zip(partitions, slices, strict=True) if own not in overtaken)
        return cls(repeated, partitions, bool(overtaken) and overtaken >= set(slices))


def reopen(part: Part, locks: contextlib.ExitStack) -> None:
    """Take the lock of a retained run, and recall its rows unless another retry has committed it meanwhile."""
    assert part.journal
    part.journal = journal = locks.enter_context(reopened(part.journal))
    part.log.refresh()
    with contextlib.suppress(OSError):
        part.release = part.log.release_of_run(part.checked.run_id)
    if part.release:
        return
    if journal is None or not journal.retained:
        raise PublishError("the run was abandoned or blocked, and its rows are gone. Run it again.")
    checked = journal.recall(part.plan)
    part.checked = replace(checked, context=replace(checked.context, log=part.log), held=part.checked.held)


def prepare(part: Part) -> Basis | None:
    """Bring a run up to the lake's current release. Returns None if it then has nothing to commit."""
    if part.plan.merges:
        part.checked = on_current_release(part.checked)
        if part.checked.record.blocked:
            raise UnfitError("its changes fail a check on the table as another run has left it.")
        if not part.checked.context.merge.makes_release and not _has_other_inputs(part):
            part.release, part.is_unchanged = part.log.current_release(), True
            return None
    basis = Basis.of(part)
    if basis.repetition.release:
        part.release = basis.repetition.release
        part.is_unchanged = part.checked.record.bundle is not None and not part.is_unfinished
        return None
    if basis.is_superseded:
        part.supersede()
        return None
    return basis


def _has_other_inputs(part: Part) -> bool:
    """Return whether derived changes were made from other rows than last time. Only a release can record that."""
    current = part.log.current_release() if part.plan.is_derived else None
    return current is not None and current.record.digest != part.checked.record.digest


def commit_alone(part: Part) -> None:
    """Commit a run that is in no bundle. Racing runs are ordered by the commit itself."""
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            if basis := prepare(part):
                write(part, basis)
                part.release = part.log.release_of_run(part.checked.run_id)
            return
        except OvertakenError:
            if not attempts_left:
                raise


def write(part: Part, basis: Basis, transaction: Any = None) -> None:
    """Send the lake a run's rows, with what its later ports are to get."""
    checked, lake = part.checked, part.plan.first_port
    rows, context = checked.delivery, part.plan.at_port(checked.context, lake)
    assert rows
    if basis.partitions != context.partitions:
        context = replace(context, partitions=basis.partitions)
        rows = only_partitions(rows, context)
    if context.contract is None and lake.name not in checked.accepted_by:
        # Only this keeps an empty or foreign delivery out of a lake that was down when the run began.
        ask_port(lake, rows, context)
    asked, head = _publishing(part, basis), part.log.head

    def publishing() -> Publishing:
        if part.log.head != head and Basis.of(part) != basis:
            raise OvertakenError("Another release was published while this one was staged.")
        return asked

    written = replace(checked, delivery=rows, context=replace(checked.context, partitions=basis.partitions))
    context = replace(context, provenance=checked.record.provenance(), publishing=publishing, transaction=transaction)
    try:
        lake.write(rows, context)
    except Exception:
        raise_if_interrupted()
        if transaction or not _has_landed(part):
            raise
    part.checked = written


def _publishing(part: Part, basis: Basis) -> Publishing:
    checked, plan, spared = part.checked, part.plan, basis.repetition.spared
    return Publishing(
        ports={port.name: port.fingerprint for port in plan.later_ports if port.name not in spared},
        order=list(plan.ports),
        started_at=checked.started_at.isoformat(),
        held=list(checked.held),
        spared=spared,
        reject_file=checked.reject_file,
        terms=Arrivals(plan, part.log).terms(plan.first_port, checked.record.slice),
    )


def _has_landed(part: Part) -> bool:
    """Ask whether only the commit's reply was lost."""
    with contextlib.suppress(OSError, DataRaftError):
        part.log.refresh()
        return part.plan.first_port.committed(part.checked.context) is not None
    return False
