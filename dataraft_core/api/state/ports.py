"""The ports that lack what they are owed, and those that cannot say what they have."""

from collections.abc import Iterator

from dataraft_core.api.erased_ports import ErasedPort
from dataraft_core.api.state.problem import Finding
from dataraft_core.api.state.survey import Look
from dataraft_core.commit.follower import Follower
from dataraft_core.commit.owed import Due
from dataraft_core.commit.retained import Retained
from dataraft_core.commit.stored_runs import StoredRun, unfinished_publications
from dataraft_core.definition.slice import WHOLE
from dataraft_core.display.text import counted
from dataraft_core.errors import DataRaftError, ResetNeededError, explain
from dataraft_core.interrupts import raise_if_interrupted
from dataraft_core.lake import erasures


def behind(look: Look) -> Iterator[Finding]:
    plan = look.plan
    if not plan.follows_log or any(port.is_lake for port in plan.later_ports):
        # Those that a lake's log names are found below.
        runs = unfinished_publications(plan)
        yield from (_unfinished(look, run) for run in runs if not plan.follows_log or _was_first(look, run))
    if not plan.follows_log:
        return
    yield from _erasures(look)
    if look.has_retained:
        for journal in Retained(plan, look.shared.log(plan)).waiting():
            bundle, why = journal.record.bundle, journal.ports[journal.port_order[0]].message
            reason = f"its rows are kept, since the lake did not take them: {why.rstrip('.')}."
            command = ["retry", bundle.run_id if bundle else journal.run_id]
            yield look.finding("behind", [journal.record.slice], reason, command, port=plan.first_port.name)
    for follower in look.shared.followers(plan):
        if follower.last_named >= 0:
            yield from _at_port(look, follower)


def _erasures(look: Look) -> Iterator[Finding]:
    index, sync = look.timeline.table.snapshot().index if look.timeline else {}, ["sync", look.run_as]
    if erasures.unfinished_in(index):
        yield look.finding("behind", [WHOLE], "an erasure is unfinished.", sync, port=look.plan.first_port.name)
    for port in look.plan.later_ports if erasures.LAST in index else ():
        reason = f"the port {port.name} may still have rows that were erased"
        try:
            if ErasedPort(look.plan, port).owed(index):
                yield look.finding("behind", [WHOLE], f"{reason}.", sync, port=port.name)
        except (OSError, DataRaftError):
            yield look.finding("behind", [WHOLE], f"{reason}, and cannot be asked.", sync, port=port.name)


def _was_first(look: Look, run: StoredRun) -> bool:
    """Return whether a run had another lake as its first port."""
    return next(iter(run.ports)) != look.plan.first_port.name


def _unfinished(look: Look, run: StoredRun) -> Finding:
    open_ports = {name: status for name, status in run.ports.items() if status not in ("published", "superseded")}
    reason = ", and ".join(f"the port {name} is {status}" for name, status in open_ports.items()) or "it is unfinished"
    port = next(iter(open_ports), None)
    return look.finding("behind", [run.record.slice], f"{reason}.", ["retry", run.run_id], port=port)


def _at_port(look: Look, follower: Follower) -> Iterator[Finding]:
    name, trouble = follower.port.name, None
    sync = ["sync", look.run_as]
    try:
        follower.look()
    except ResetNeededError as error:
        reason = f"the port {name} cannot follow: {error}"
        yield look.finding("error", [WHOLE], reason, [*sync, "--port", name, "--reset"], port=name)
        return
    except Exception as error:
        raise_if_interrupted()
        trouble = explain(error, path=follower.port.is_built_in).partition("\n")[0].rstrip(".")
        follower.forget()
    dues = list((follower.unmarked() if trouble else follower.owed).values())
    wanted = [due for due in dues if due.is_wanted]
    if cut_off := next((due for due in wanted if due.run_id == follower.mark.intent), None):
        reason = f"the write to the port {name} was cut off. Look there, and say `failed` if it lacks the rows."
        bundle = cut_off.release.record.bundle
        run_id, port = (bundle.run_id, f"{look.id}/{name}") if bundle else (cut_off.run_id, name)
        yield _lacking(look, name, wanted, reason, ["retry", run_id, "--assume", f"{port}=published"])
    elif wanted:
        why = trouble or next(filter(None, (follower.mark.lacks.get(due.run_id) for due in wanted)), "")
        reason = f"the port {name} lacks {counted(len(wanted), 'release')}"
        reason += f": {why.splitlines()[0].rstrip('.')}." if why else "."
        is_cleaned = follower.port.mode != "replace" and follower.log.removed() & {d.release.version for d in wanted}
        yield _lacking(look, name, wanted, reason, [*sync, "--port", name, "--reset"] if is_cleaned else sync)
    elif trouble:
        reason = f"the port {name} cannot say what it has: {trouble}. Repair that first."
        yield look.finding("error", [WHOLE], reason, sync, port=name)
    if follower.was_emptied and not trouble:
        reason = f"the port {name} has lost all that was appended to it."
        yield look.finding("behind", [WHOLE], reason, [*sync, "--port", name, "--reset"], port=name)
    for due in (due for due in dues if not due.is_wanted):
        bundle = due.release.record.bundle
        command = ["retry", bundle.run_id if bundle else due.run_id]
        yield _lacking(look, name, [due], f"it was held back from the port {name}.", command)


def _lacking(look: Look, port: str, dues: list[Due], reason: str, command: list[str]) -> Finding:
    return look.finding("behind", list(dict.fromkeys(due.slice for due in dues)), reason, command, port=port)
