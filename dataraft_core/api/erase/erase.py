"""`erase`: from a column's values to every place that has their rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa
from rich.console import Group, RenderableType
from rich.text import Text

from dataraft_core.api.erase.finding import Found, find, values_of
from dataraft_core.api.erase.private import Scrubbing, Words
from dataraft_core.api.erased_ports import ErasedPort
from dataraft_core.api.owed_erasures import finish_at_ports
from dataraft_core.api.planning import Path, evidence_folder
from dataraft_core.api.state.survey import Look, Subject, Survey
from dataraft_core.api.sync import sync_ports
from dataraft_core.commit.attempts import account
from dataraft_core.dbt.erasing import erase_copies
from dataraft_core.dbt.project import DbtModel, DbtProject
from dataraft_core.definition.bundle import Bundle
from dataraft_core.definition.port import ExecutionConfig
from dataraft_core.delivery.matching import Matcher, hashed
from dataraft_core.display.printed import Printed
from dataraft_core.display.text import grid, plain
from dataraft_core.errors import DataRaftError, DefinitionError, explain
from dataraft_core.interrupts import interruptible
from dataraft_core.lake import erasing, erasures
from dataraft_core.lake.erasures import Hashes
from dataraft_core.lake.history import History
from dataraft_core.lake.release import LakeRelease
from dataraft_core.lake.table import Table
from dataraft_core.metrics import record
from dataraft_core.storage.folder import Folder
from dataraft_core.storage.workdir import Workdir


@dataclass(repr=False)
class Erasure(Printed):
    """What an erasure removed or, unless `applied`, would remove. It never has a value that was erased.

    Attributes:
        id: Names it in the log.
        applied: Whether anything was changed.
        counts: For each product, the rows or files in each of its places.
        stale: The products that were made from such rows, and in which those cannot be matched.
        unreachable: A sentence for each place that someone must see to by hand.
        behind: A sentence for each port that could not be reached. `status` shows it until `sync` has seen to it.
        lifted: With `lift`, the ids of the erasures that no longer keep the values out.
    """

    id: str
    applied: bool
    counts: dict[str, dict[str, int]] = field(default_factory=dict)
    stale: list[str] = field(default_factory=list)
    unreachable: list[str] = field(default_factory=list)
    behind: list[str] = field(default_factory=list)
    lifted: list[str] = field(default_factory=list)

    def count(self, product: str, place: str, number: int) -> None:
        if number:
            self.counts.setdefault(product, {})[place] = number

    def __rich__(self) -> RenderableType:
        verdict = "nothing matches" if not (self.counts or self.lifted) else "done" if self.applied else "a preview"
        rows = [[id, place, f"{count:,}"] for id, places in self.counts.items() for place, count in places.items()]
        parts: list[RenderableType] = [Text.assemble(("Erasure", "bold"), f": {verdict}")]
        if rows:
            parts.append(grid(["product", "place", "count"], rows, right=["count"]))
        sentences = [*(f"{id} no longer keeps these rows out." for id in self.lifted), *self.behind]
        if self.unreachable:
            sentences += ["To see to by hand:", *(f"- {sentence}" for sentence in self.unreachable)]
        return Group(*parts, *map(plain, sentences))


def erase(
    products: Subject | Sequence[Subject],
    where: Mapping[str, Any],
    *,
    by: str,
    reason: str,
    apply: bool = False,
    lift: bool = False,
    dbt: DbtProject | None = None,
    evidence: Path | None = None,
    execution: ExecutionConfig | None = None,
) -> Erasure:
    """Remove the matching rows from every kept release, port and private file, and keep them from coming back.

    The rows' keys are followed through earlier versions, and to the rows that refer to them.

    Args:
        products: Products or bundles. Those upstream of them count too.
        where: The value, or a list of values, that a column has exactly. With several columns, a row must match in all.
        by: Who erases, for the log.
        reason: Why. It must not name the person.
        apply: Whether to change anything. Without it, this is a preview.
        lift: In place of erasing, lets rows with these values be delivered again.
        dbt: A dbt project that is bound to the products, if none of them releases one of its models.
        evidence, execution: As for `run`.

    Returns:
        The counts for each place, and what is left to do by hand.

    Raises:
        DefinitionError: No product has the column, or an argument is wrong.
        LakeError: A table is damaged. Nothing has been erased.
    """
    values = values_of(where)
    words = Words([str(value) for each in values.values() for value in each])
    if not all(isinstance(text, str) and text.strip() for text in (by, reason)):
        raise DefinitionError("An erasure needs by= and reason=.")
    if words.in_bytes(f"{by} {reason}".encode()):
        raise DefinitionError("by= and reason= stay in the log for good, so they must not have the value.")
    survey = Survey(products, execution)
    survey.fetch()
    bundles = [subject for subject in survey.subjects if isinstance(subject, Bundle)]
    references = {f"{bundle.id}/{name}": pair for bundle in bundles for name, pair in bundle.references.items()}
    notes = {"by": by, "reason": reason, "account": account()}
    with interruptible():
        found = find(list(survey.looks.values()), values, references, search=not lift)
        work = _Erasing(survey, found, words, notes, Erasure(erasing.new_id(), apply))
        if lift:
            work.lift()
        else:
            work.run(evidence_folder(evidence))
            work.see_to_dbt(tuple(values), dbt)
    return work.outcome


@dataclass
class _Erasing:
    survey: Survey
    found: Sequence[Found]
    words: Words
    notes: Mapping[str, Any]
    outcome: Erasure

    def run(self, evidence: Folder | None) -> None:
        outcome, histories = self.outcome, {}
        for each in self.found:
            if each.scan:
                histories[each.look.id] = History.of(each.scan.table)
                erasing.require_sound(each.scan, histories[each.look.id])
        workdirs = {id: history.workdirs for id, history in histories.items()}
        for each in self.found:
            self._count(each)
            self._scrub(each, workdirs.get(each.look.id, set()))
        self._name_the_rest(evidence)
        if not outcome.applied:
            return
        in_lakes = [(each, each.scan) for each in self.found if each.scan]
        for each, scan in in_lakes:
            erasing.begin(scan.table, outcome.id, each.matcher, {**self.notes, **self._ports_of(each)})
        for each, scan in in_lakes:
            for earlier in erasures.unfinished_in(scan.table.snapshot().index)[:-1]:
                erasing.finish(scan.table, earlier)
            erasing.finish(scan.table, outcome.id, scan, each.matcher)
            # A run that was under way may have left more.
            Scrubbing(each, self.words, self._workdirs(each.look, workdirs[each.look.id]), applied=True).run()
        self._at_ports([each for each, _ in in_lakes])

    def lift(self) -> None:
        """Forget the hashes of some values, and those of the keys that were found for them."""
        for look in self.survey.looks.values():
            if look.timeline:
                self._lift_in(look.timeline.table)

    def see_to_dbt(self, columns: tuple[str, ...], given: DbtProject | None) -> None:
        sources = (part for look in self.survey.looks.values() for part in look.product.inputs.values())
        projects = {part.project for part in sources if isinstance(part, DbtModel)} | ({given} if given else set())
        named = Matcher({columns: {text: "" for each in self.found for text in each.wanted.get(columns, ())}})
        matchers = {each.look.id: named for each in self.found if each.scan and each.scan.found}
        for project in projects if matchers else ():
            try:
                self.outcome.unreachable += erase_copies(project, matchers, self._current, self.outcome.applied)
            except DataRaftError as error:
                self.outcome.unreachable.append(f"dbt's copies are as they were: {explain(error).splitlines()[0]}")

    def _current(self, bound: Mapping[str, Any]) -> LakeRelease:
        if not bound.get("uri"):
            raise DefinitionError(f"dbt read {bound['product']}, which has no release in a lake.")
        look = self.survey.looks.get(bound["product"], self.found[0].look)
        return look.plan.first_port.raw.release(bound["product"])

    def _count(self, found: Found) -> None:
        look, outcome = found.look, self.outcome
        if not found.scan:
            if look.plan.ports and not look.plan.follows_log:
                outcome.unreachable.append(f"{look.id} has no lake as its first port, so its ports are not erased.")
            return
        outcome.count(look.id, "rows in the lake", sum(map(len, found.scan.found.values())))
        divides = {look.product.each.column if look.product.each else look.product.value_column}
        if found.scan.found and any(set(columns) <= divides for columns in found.wanted):
            outcome.unreachable.append(f"The log of {look.id} names its partitions, and so the value, for good.")
        ports = self._ports_of(found)
        for port in look.plan.later_ports:
            if port.name in ports["ports"]:
                try:
                    outcome.count(
                        look.id, f"rows in {port.name}", ErasedPort(look.plan, port).delete("", found.matcher, False)
                    )
                except (OSError, DataRaftError) as error:
                    if not outcome.applied:
                        outcome.behind.append(f"The port {port.name} of {look.id} cannot be read: {explain(error)}")
            elif (
                port.name not in ports["resent"]
                or port.capabilities.immutable
                or (port.dated and not look.product.period)
            ):
                outcome.unreachable.append(
                    f"Rows cannot be deleted from all that the port {port.name} of {look.id} has had."
                )

    def _ports_of(self, found: Found) -> dict[str, list[str]]:
        """Return the `ports` from which the rows are deleted, and those that are `resent` what has lost any."""
        plan = found.look.plan
        deleting = [port.name for port in plan.later_ports if ErasedPort(plan, port).can_delete(found.matcher)]
        others = [port for port in plan.later_ports if port.name not in deleting]
        return {"ports": deleting, "resent": [port.name for port in others if port.mode == "replace"]}

    def _workdirs(self, look: Look, others: set[str]) -> list[Workdir]:
        return [Workdir(address) for address in sorted({look.plan.workdir.root.address, *others})]

    def _scrub(self, found: Found, workdirs: set[str]) -> None:
        scrubbing = Scrubbing(found, self.words, self._workdirs(found.look, workdirs), self.outcome.applied)
        scrubbing.run()
        for place, count in scrubbing.counts.items():
            self.outcome.count(found.look.id, place, count)
        self.outcome.unreachable += dict.fromkeys(scrubbing.unreachable)

    def _name_the_rest(self, evidence: Folder | None) -> None:
        """Name the derived products in which the rows cannot be matched, and the records that have a value."""
        outcome, matched = self.outcome, {each.look.id for each in self.found}
        affected = {each.look.id for each in self.found if each.scan and each.scan.found}
        for ids in self.survey.in_order(Look.products_read):
            for look in (self.survey.looks[id] for id in ids if id not in matched):
                if look.timeline and look.timeline.current and affected & look.products_read():
                    affected.add(look.id)
                    outcome.stale.append(look.id)
                    outcome.unreachable.append(
                        f"{look.id} was made from such rows, and has no column to match them by. It is stale until "
                        "sync rebuilds it, and its earlier releases stay until they are cleaned."
                    )
        lakes = [each.look.plan.first_port.raw for each in self.found if each.scan]
        folders = {folder.address: folder for folder in (*map(record.folder_of, lakes), *filter(None, [evidence]))}
        for folder in folders.values():
            for name in (name for name in folder.names() if name.endswith(".json")):
                if self.words.in_bytes(folder.read(name)):
                    outcome.unreachable.append(f"{folder.uri(name)} has the value, and is never rewritten.")

    def _at_ports(self, found: Sequence[Found]) -> None:
        """Ports first get what they are owed, so that no run can still send them the rows from its memory."""
        for each in found:
            look, behind = each.look, self.outcome.behind
            if not look.plan.later_ports:
                continue
            try:
                subject = look.bundle or look.product
                for result in sync_ports(subject, execution=look.hosted.execution, not_erased=behind.append):
                    if not result.ok:
                        behind.append(str(result.failure).splitlines()[0])
            except (OSError, DataRaftError):
                behind.extend(finish_at_ports(look.plan))
        self.outcome.behind = list(dict.fromkeys(self.outcome.behind))

    def _lift_in(self, table: Table) -> None:
        hashes = Hashes(table.private)
        given = pa.array(
            list({owner for each in self.found for found in each.wanted.values() for owner in found.values()})
        )
        for id in erasures.begun_in(table.snapshot().index):
            matcher = hashes.matcher(id)
            owners = set(hashed(matcher.key, given).to_pylist()) if matcher.key else set()
            wanted = {
                key: {text: whose for text, whose in found.items() if whose not in owners}
                for key, found in matcher.wanted.items()
            }
            if wanted == matcher.wanted:
                continue
            if not erasures.done_at(table.snapshot().index, id):
                raise DefinitionError(f"{id} is unfinished. Run sync first.")
            if id not in self.outcome.lifted:
                self.outcome.lifted.append(id)
            if self.outcome.applied:
                erasing.commit(table, self.outcome.id, "lifted", self.notes)
                hashes.store(id, replace(matcher, wanted=wanted), hashes.notes(id))
