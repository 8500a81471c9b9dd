"""Asking whether everything is right."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import date

from dataraft_core.api.due import periods_of
from dataraft_core.api.state.failures import failures, open_attempts
from dataraft_core.api.state.inputs import Inputs
from dataraft_core.api.state.missing import Missing
from dataraft_core.api.state.ports import behind
from dataraft_core.api.state.problem import Concerned, Finding, State
from dataraft_core.api.state.stale import Stale, findings_of, made_with_gaps, stale_slices
from dataraft_core.api.state.survey import Look, Subject, Survey
from dataraft_core.definition import sla
from dataraft_core.definition.bundle import Bundle
from dataraft_core.definition.frozen import one_or_many
from dataraft_core.definition.port import ExecutionConfig
from dataraft_core.definition.product import Product
from dataraft_core.definition.slice import WHOLE
from dataraft_core.errors import DataRaftError, DefinitionError, choices, explain

Dates = Callable[[Product], Sequence[date]]
"""Gives the only business dates of a product that can be missing, or none for all that are due."""


def status(
    products: Product | Bundle | Sequence[Product | Bundle],
    *,
    business_date: date | str | None = None,
    owner: str | None = None,
    execution: ExecutionConfig | None = None,
) -> State:
    """Say what is blocked, in error, missing, behind at a port, or stale. It reads no source, and writes nothing.

    Args:
        products: Products or bundles.
        business_date: The only date that can be `missing`. By default, all that are due.
        owner: Looks only at the products of this owner.
        execution: Takes the place of the products' own.

    Returns:
        The state, with `ok` and the `problems`.
    """

    def dates(product: Product) -> Sequence[date]:
        period = periods_of(product)
        return list(period.each(*period.span(business_date))) if business_date else ()

    return state_of(Survey(owned_by(products, owner), execution), dates)


def owned_by(subjects: Subject | Sequence[Subject], owner: str | None) -> Sequence[Subject]:
    """Return those that have an owner, or all. A bundle also belongs to its members' owners."""
    given: Sequence[Subject] = one_or_many(subjects)
    if owner is None:
        return given
    known = {subject.id: owners_of(subject) for subject in given}
    if not (found := [subject for subject in given if owner.casefold() in map(str.casefold, known[subject.id])]):
        others = choices(sorted({name for names in known.values() for name in names}))
        raise DefinitionError(f"No product has the owner {owner!r}. The owners are: {others}.")
    return found


def owners_of(subject: Subject) -> list[str]:
    products = [subject.as_product, *subject.members] if isinstance(subject, Bundle) else [subject]
    return list(dict.fromkeys(filter(None, (product.answers_to for product in products))))


def state_of(survey: Survey, dates: Dates = lambda _: ()) -> State:
    survey.fetch()
    findings: list[Finding] = []
    stale: list[Stale] = []
    for look in survey.asked_for():
        with _noting(look, findings):
            own = [*failures(look, open_attempts(look)), *behind(look)]
            findings += own
            told = {part for finding in own for each in finding.concerned for part in each.slices}
            inputs = Inputs(look, survey.lineage.known)
            findings += Missing(look, inputs, dates(look.product), sla.now(), told).findings()
            found = list(stale_slices(survey, look))
            stale += found
            findings += made_with_gaps(survey, look, {each.part for each in found})
    ids = dict.fromkeys(look.bundle.id if look.bundle else look.id for look in survey.asked_for())
    return State(list(ids), [*_each_once(findings), *findings_of(survey, stale)])


def _each_once(findings: Sequence[Finding]) -> list[Finding]:
    """Join what the members of a bundle have found alike."""
    found: dict[object, Finding] = {}
    for finding in findings:
        [own] = finding.concerned
        key = (finding.kind, own.product, finding.action, finding.port, finding.member)
        if earlier := found.get(key):
            slices = list(dict.fromkeys([*earlier.concerned[0].slices, *own.slices]))
            finding = replace(earlier, concerned=[earlier.concerned[0]._replace(slices=slices)])
        found[key] = finding
    return list(found.values())


@contextlib.contextmanager
def _noting(look: Look, findings: list[Finding]) -> Iterator[None]:
    """Make a finding of a lake that cannot be read, so that it hides no other product's problems."""
    try:
        yield
    except (OSError, DataRaftError) as error:
        reason = f"its state cannot be read: {explain(error).rstrip('.')}. Repair that first."
        findings.append(Finding("error", [Concerned(look.id, None, [WHOLE])], reason, ["verify", look.id]))
