"""The `schema` check: are the right columns there, and did every record become a row?"""

from collections import Counter
from collections.abc import Iterator

from dataraft_core.definition.check import Check, CheckStatus
from dataraft_core.definition.contract import Contract
from dataraft_core.delivery.arrange import renamed
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.errors import choices


def ambiguity(delivery: Delivery) -> Check | None:
    """A failed check if columns cannot be told apart, in which case nothing else can be checked."""
    names = delivery.schema.names
    if not names:
        cause = next((str(flaw) for flaw in delivery.origin.flaws), "not even a header was found")
        return Check("schema", "failed", 1, 1, f"has no columns: {cause}")
    folded = Counter(name.casefold() for name in names)
    if twins := [str(number) for number, name in enumerate(names, 1) if folded[name.casefold()] > 1]:
        message = f"columns {choices(twins)} are ambiguous: they have the same name, letter case aside"
        if delivery.origin.headers:
            message += ". Set header= and columns= to name them by position"
        message = "; ".join([*map(str, delivery.origin.flaws[:1]), message])
        return Check("schema", "failed", 1, 1, message)
    return None


def under_own_names(delivery: Delivery, contract: Contract | None) -> Delivery:
    """Rename each column that came under an alias, unless the delivery has that column under two names."""
    if not (contract and contract.aliases):
        return delivery
    found = _delivered_as(delivery.schema.names, contract)
    return renamed(delivery, {names[0]: name for name, names in found.items() if len(names) == 1})


def _delivered_as(names: list[str], contract: Contract) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name in names:
        if own := name if name in contract.columns else contract.aliases.get(name.casefold()):
            found.setdefault(own, []).append(name)
    return found


def schema_check(delivery: Delivery, contract: Contract | None) -> Check:
    names, flaws = delivery.schema.names, delivery.origin.flaws
    problems = list(map(str, flaws[:3]))
    if len(flaws) > 3:
        problems.append(f"and {len(flaws) - 3:,} more lines")
    if contract:
        problems += _column_problems(names, contract)
    if flaws:
        return Check("schema", "failed", len(flaws), delivery.rows + len(flaws), "; ".join(problems))
    if problems:
        return Check("schema", "failed", 1, 1, "; ".join(problems))

    status: CheckStatus = "passed"
    notes = []
    if contract and (absent := [name for name in contract.columns if name not in names]):
        status = "warning"
        notes.append(f"lacks the optional columns {choices(absent)}, which are published as null")
    if contract and (extra := [name for name in names if name not in contract.columns]):
        notes.append(f"extra columns pass through: {choices(extra)}")
    if contract and (hint := _rename_hint(names, contract)):
        notes.append(hint)
    return Check("schema", status, 0, 1, "; ".join(notes) or "has the contract's columns")


def _column_problems(names: list[str], contract: Contract) -> Iterator[str]:
    delivered = _delivered_as(names, contract)
    if not delivered:
        # What stands where the header should be may well be data, so it is not repeated.
        known = choices(contract.columns)
        yield f"has none of the contract's columns ({known}); is the header missing? If so, set header=False"
        return
    for name, found in delivered.items():
        if len(found) > 1:
            yield f"has the column {name} twice, as {' and '.join(found)}"
    extra = _unknown(names, contract)
    if missing := [name for name, column in contract.columns.items() if column.required and name not in names]:
        yield f"lacks the required columns: {choices(missing)}"
    folded = {name.casefold() for name in contract.columns}
    if unexpected := [name for name in extra if not contract.allow_extra or name.casefold() in folded]:
        yield f"has unexpected columns: {choices(unexpected)}"
    if (missing or unexpected) and (hint := _rename_hint(names, contract)):
        yield hint


def _unknown(names: list[str], contract: Contract) -> list[str]:
    return [name for name in names if name not in contract.columns and name.casefold() not in contract.aliases]


def _rename_hint(names: list[str], contract: Contract) -> str | None:
    delivered, extra = _delivered_as(names, contract), _unknown(names, contract)
    absent = [name for name in contract.columns if name not in delivered]
    if len(absent) == len(extra) == 1:
        return f"if {extra[0]} is {absent[0]} under a new name, give that column aliases=[{extra[0]!r}]"
    return None
