"""Checking a bundle: each member that is delivered through its own gate, and then the bundle's own checks."""

import functools
from collections.abc import Generator, Mapping
from dataclasses import dataclass, field, replace

from dataraft_core.definition.check import Check
from dataraft_core.definition.frozen import FrozenDict
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.record import Identity, Record
from dataraft_core.definition.release import Release
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.digest import digest_of
from dataraft_core.engines.local import LocalEngine
from dataraft_core.errors import NoReleaseError, PublishError
from dataraft_core.execution.executor import Graph, Job
from dataraft_core.execution.result import Event
from dataraft_core.execution.run import Run
from dataraft_core.gate.findings import Findings
from dataraft_core.plan.bundle import BundlePlan
from dataraft_core.plan.inputs import DerivedInput, PublishedInput, ReleaseInput
from dataraft_core.plan.plan import Options, Plan, ProductInput
from dataraft_core.prepare.afterwards import Afterwards
from dataraft_core.prepare.bundle_gate import Member, check_bundle
from dataraft_core.prepare.checked import Checked
from dataraft_core.prepare.prepare import waived
from dataraft_core.prepare.reader import Reader
from dataraft_core.prepare.rule_tables import rule_tables
from dataraft_core.prepare.stop import RunStoppedError, stopping


@dataclass
class BundleCheck:
    plan: BundlePlan
    own: Run
    graph: Graph
    runs: dict[str, Run] = field(default_factory=dict)
    """Those of the members that are delivered."""
    members: dict[str, Member] = field(default_factory=dict)
    _others: Mapping[str, Delivery] | None = None

    def check_members(self, jobs: Mapping[str, Job]) -> Generator[Event | Job]:
        """Take each delivery as far as the lake. One that fails holds up no other, so that all problems show."""
        with stopping(PublishError, f"{self.own.result.title} could not look at its lake"):
            releases = {id: self.graph.releases.or_none(plan.first_port) for id, plan in self.plan.members.items()}
        for id in self.plan.members:
            if id not in jobs:
                self.members[id] = _as_released(releases[id])
                continue
            plan, options = self._with_parents(*jobs[id])
            run = self.runs[id] = Run(self.graph.unchecked(plan, options), options)
            try:
                yield from self.graph.prepare(run)
            except RunStoppedError as stopped:
                run.stop(stopped)
            self.graph.results[id, options.slice] = run.result
            self.members[id] = _as_delivered(run, releases[id])

    def check_own(self) -> Generator[Event | Job]:
        """Judge the bundle's own checks, and give its run the record."""
        yield self.own.enter("checking")
        reader = Reader(self.plan.own, self.own.checked.context, LocalEngine(), self.graph.snapshots)
        for name, source in self.plan.own.rule_inputs.items():
            if name not in self.plan.members:
                reader.read_rule_input(name, (yield from self.graph.resolved(self.own, source)))
            elif name not in self.runs and not self.members[name].release:
                with reader.reading(name):
                    raise NoReleaseError("it is not delivered, and has no release.")
        self._others = rule_tables(reader)
        others = reader.identity()

        def digest() -> str:
            released = {id: member.release and member.release.id for id, member in self.members.items()}
            return digest_of(others.digest, released | {id: run.result.digest for id, run in self.runs.items()})

        record = replace(self.own.checked.record, identity=Identity(digest), inputs=reader.described)
        checked = waived(replace(self.own.checked, record=record), self._findings(), self.own.options)
        rows = sum(run.result.rows for run in self.runs.values())
        rows_read = sum(run.result.rows_read for run in self.runs.values())
        self.own.take(replace(checked, record=replace(checked.record, rows=rows, rows_read=rows_read)))
        self.note_verdicts()

    def note_verdicts(self) -> None:
        """Give the bundle's record the verdicts of the members that it delivers."""
        checked, verdicts = self.own.checked, tuple(run.checked.record.validation for run in self.runs.values())
        self.own.take(replace(checked, record=replace(checked.record, members=verdicts)))

    def check_again(self, delivered: Mapping[str, Checked]) -> Record:
        """Judge the bundle's own checks on the members as they are released now. What was waived stays so."""
        for id, plan in self.plan.members.items():
            release, checked = self.graph.shared.log(plan).current_release(), delivered.get(id)
            self.members[id] = _as_released(release)
            if checked and checked.delivery:
                afterwards = Afterwards.of(checked, checked.delivery, release)
                self.members[id] = Member(release, afterwards, checked.record.checks)
        if self._others is None:
            self._others = self._read_others_again()
        before, findings = self.own.checked.record, self._findings()
        checks = dict(findings.checks)
        for name, check in findings.checks.items():
            if check.status == "failed" and name in before.checks and before.checks[name].status == "waived":
                checks[name] = before.checks[name]
        self.own.take(replace(self.own.checked, record=replace(before, checks=checks), findings=findings))
        return self.own.checked.record

    def _findings(self) -> Findings:
        with stopping(PublishError, f"{self.own.result.title} could not read its members"):
            return check_bundle(
                self.plan, self.members, self._others or {}, self.own.checked.context, self.own.options.verdicts
            )

    def _read_others_again(self) -> Mapping[str, Delivery]:
        """Read the inputs of the bundle's rules for a retry, which has kept only the members' rows."""
        reader = Reader(self.plan.own, self.own.checked.context, LocalEngine(), {})
        for name, source in self.plan.own.rule_inputs.items():
            if isinstance(source, ProductInput) and name not in self.plan.members:
                source = PublishedInput(source.plan.first_port.release)
            if name not in self.plan.members:
                reader.read_rule_input(name, source)
        return rule_tables(reader)

    def _with_parents(self, plan: Plan, options: Options) -> Job:
        """Return a member's job with each member that it refers to as that would be afterwards."""
        references, verdicts = dict(plan.references), dict(options.verdicts)
        for name, rule in plan.product.references.items():
            parent = self.members.get(getattr(rule.to, "id", ""))
            if parent is None or (parent.checks is None and not parent.release):
                continue
            if parent.checks is None and parent.release:
                references[name] = ReleaseInput(parent.release)
            elif parent.afterwards:
                described = {"kind": "member", "product": rule.to.id, "run_id": self.runs[rule.to.id].result.run_id}
                references[name] = DerivedInput(functools.partial(_table_of, parent.afterwards), described)
            else:
                message = f"needs {rule.to.id}, which could not be read in its types"
                verdicts[name] = Check(name, "skipped", message=message, action=rule.action)
                del references[name]
        return replace(plan, references=references), replace(options, verdicts=FrozenDict(verdicts))


def _table_of(afterwards: Afterwards, _: Context) -> Delivery:
    return afterwards.table


def _as_released(release: Release | None) -> Member:
    return Member(release, Afterwards(Delivery.of(release.delivery()), None) if release else None)


def _as_delivered(run: Run, release: Release | None) -> Member:
    """Return a member with its delivery. Rows that only break a rule can still be looked at."""
    findings, checks = run.checked.findings, run.result.checks
    unreadable = ("schema", "type", "partition", "order")
    is_unfit = any(check.blocks and name.partition(":")[0] in unreadable for name, check in checks.items())
    if findings is None or is_unfit or run.result.status in ("error", "missing"):
        return Member(release, None, checks)
    return Member(release, Afterwards.of(run.checked, findings.kept, release), checks)
