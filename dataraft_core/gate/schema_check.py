"""The `schema` check: are the right columns there, and did every record become a row?"""

from collections import Counter

from dataraft_core.definition.check import Check
from dataraft_core.definition.contract import Contract
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.errors import choices


def ambiguity(delivery: Delivery) -> Check | None:
    """A failed check if columns cannot be told apart, in which case nothing else can be checked."""
    names = delivery.schema.names
    if not names:
        cause = next((f"line {f.line} {f.reason}" for f in delivery.origin.flaws), "not even a header was found")
        return Check("schema", "failed", 1, 1, f"has no columns: {cause}")
    folded = Counter(name.casefold() for name in names)
    if twins := [str(number) for number, name in enumerate(names, 1) if folded[name.casefold()] > 1]:
        return Check(
            "schema",
            "failed",
            1,
            1,
            f"columns {choices(twins)} are ambiguous: they have the same name, letter case aside",
        )
    return None


def schema_check(delivery: Delivery, contract: Contract | None) -> Check:
    names, flaws = delivery.schema.names, delivery.origin.flaws
    declared = contract.columns if contract else {}
    missing = [name for name, column in declared.items() if column.required and name not in names]
    absent = [name for name, column in declared.items() if not column.required and name not in names]
    extra = [name for name in names if name not in declared] if contract else []

    problems = [f"line {flaw.line} {flaw.reason}" for flaw in flaws[:3]]
    if len(flaws) > 3:
        problems.append(f"and {len(flaws) - 3:,} more lines")
    if declared and len(extra) == len(names):
        # What stands where the header should be may well be data, so it is not repeated.
        problems.append(f"has none of the contract's columns ({choices(declared)}); is the header missing?")
    else:
        folded = {name.casefold() for name in declared}
        unexpected = [name for name in extra if not (contract and contract.allow_extra) or name.casefold() in folded]
        problems += [f"lacks the required columns: {choices(missing)}"] * bool(missing)
        problems += [f"has unexpected columns: {choices(unexpected)}"] * bool(unexpected)

    total = delivery.rows + len(flaws) if flaws else 1
    if problems:
        return Check("schema", "failed", len(flaws) or 1, total, "; ".join(problems))
    notes = [f"lacks the optional columns {choices(absent)}, which are published as null"] * bool(absent)
    notes += [f"extra columns pass through: {choices(extra)}"] * bool(extra)
    return Check(
        "schema", "warning" if absent else "passed", 0, total, "; ".join(notes) or "has the contract's columns"
    )
