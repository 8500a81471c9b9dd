"""The names of a product's checks, what each one promises, and how its failing rows are judged."""

from collections.abc import Iterator, Mapping
from fractions import Fraction

from dataraft_core.definition.changes import GUARDED_ROWS, MAX_DELETED
from dataraft_core.definition.check import Check, CheckStatus
from dataraft_core.definition.contract import Column
from dataraft_core.definition.product import MISSING_FILES, WITHDRAWN, Product
from dataraft_core.definition.rule import Action, AnyRule
from dataraft_core.definition.types import is_number

VALUE_CONSTRAINTS = ("min", "max", "allowed", "pattern", "length")
NO_ORDER = "must not be null or infinite"


def judge(name: str, failed: int, total: int, message: str, rule: AnyRule | None = None) -> Check:
    """Compare `failed / total` with the rule's threshold as it was written, with no rounding.

    A check that is no rule blocks at the first failing row.
    """
    action: Action = rule.action if rule else "block"
    within = not failed
    if failed and rule and rule.threshold:
        within = failed <= total * Fraction(str(rule.threshold))
        message += f" (up to {rule.threshold * 100:g}% of rows may fail)"
    status: CheckStatus = "passed"
    if not within and action != "warn":
        status = "failed"
    elif not within or (failed and action == "quarantine"):
        status = "warning"
    return Check(name, status, failed, total, message, action)


def promises(product: Product) -> dict[str, str]:
    """What each of the product's checks stands for, by name, in the order of a result."""
    found = {}
    if contract := product.contract:
        found["schema"] = "must have the contract's columns"
        if not contract.allow_extra:
            found["schema"] += " and no others"
        found["nonempty"] = "may be empty" if contract.allow_empty else "must have at least one row"
        if contract.key:
            found["unique_key"] = f"no two rows may share ({', '.join(contract.key)})"
    if product.changes:
        found |= _change_promises(product)
    if product.partition_by:
        found["partition"] = _partition_promise(product)
    for name, column in product.columns.items():
        found |= {f"{kind}:{name}": f"{name} {promise}" for kind, promise in _column_promises(column)}
    return found | {name: rule.summary for name, rule in product.rules.items()}


def waivable(product: Product) -> list[str]:
    found = [name for name in promises(product) if name in product.rules or name.partition(":")[0] in VALUE_CONSTRAINTS]
    if product.changes or product.partition_by or product.max_deleted is not None:
        found.append(MAX_DELETED)
    if product.changes:
        found.append(product.changes.order_check)
    if product.period:
        found.append(MISSING_FILES)
    return [*found, WITHDRAWN]


def checks_to_waive(product: Product, checks: Mapping[str, Check]) -> list[str]:
    """Return the checks that a waiver must name to let a blocked delivery through. Empty if none could."""
    broken, allowed = (
        [check for check in checks.values() if check.blocks or check.status == "waived"],
        waivable(product),
    )
    if any(check.status == "error" or check.name not in allowed or is_without_order(check) for check in broken):
        return []
    return [check.name for check in broken]


def is_without_order(check: Check) -> bool:
    """Return whether a check has failed because a change has no order."""
    return check.name.startswith("order:") and NO_ORDER in check.message


def _partition_promise(product: Product) -> str:
    period, promised = product.period, []
    if period and period.restated:
        promised.append(f"{period.column} must be one of the {period.restated + 1} days up to the business date")
    elif period and period.unit == "day":
        promised.append(f"{period.column} must be the business date")
    elif period:
        promised.append(f"{period.column} must fall inside the {period.unit}")
    if product.each:
        promised.append(f"{product.each.column} must be the one that is delivered")
    return ", and ".join(promised) or f"{product.partition_column} must not be null or empty"


def _change_promises(product: Product) -> dict[str, str]:
    assert product.changes and product.contract
    changes, key = product.changes, ", ".join(product.contract.key)
    too_far = "over a day in the future"
    if is_number(product.columns[changes.cursor_column].arrow_type):
        too_far = "in another unit, such as milliseconds among seconds"
    found = {
        "unique_key": f"no two different rows may share ({key}) and {', '.join(changes.order)}, here or in the table",
        changes.order_check: f"{changes.cursor_column} must not be null or {too_far}",
        MAX_DELETED: f"must delete at most {changes.max_deleted * 100:g}% of a table of {GUARDED_ROWS} rows or more",
    }
    if not product.contract.allow_empty:
        found["nonempty"] = "a first or full read must have at least one row"
    return found


def _column_promises(column: Column) -> Iterator[tuple[str, str]]:
    yield "type", f"must be {column.type}"
    if column.required:
        yield "not_null", "must not be null"
    if column.min is not None:
        yield "min", f"must be at least {column.min}"
    if column.max is not None:
        yield "max", f"must be at most {column.max}"
    if column.allowed is not None:
        more = ", ..." if len(column.allowed) > 10 else ""
        yield "allowed", f"must be one of {', '.join(map(str, column.allowed[:10]))}{more}"
    if column.pattern is not None:
        yield "pattern", f"must match {column.pattern}"
    if column.max_length is not None:
        yield "length", f"must have a length of {column.min_length or 0} to {column.max_length}"
    elif column.min_length is not None:
        yield "length", f"must have a length of {column.min_length} or more"
    if column.unique:
        yield "unique", "must not repeat"
