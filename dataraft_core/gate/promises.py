"""The names of a product's checks, what each one promises, and how its failing rows are judged."""

from collections.abc import Iterator
from fractions import Fraction

from dataraft_core.definition.check import Check, CheckStatus
from dataraft_core.definition.contract import Column
from dataraft_core.definition.product import Product
from dataraft_core.definition.rule import Action

VALUE_CONSTRAINTS = ("min", "max", "allowed", "pattern", "length")


def judge(
    name: str, failed: int, total: int, message: str, action: Action = "block", threshold: float | None = None
) -> Check:
    """Compare `failed / total` with the threshold as it was written, with no rounding."""
    within = not failed or failed <= total * Fraction(str(threshold or 0))
    status: CheckStatus
    if action == "quarantine":
        status = "passed" if not failed else "warning" if within else "failed"
    else:
        status = "passed" if within else "warning" if action == "warn" else "failed"
    if threshold and failed:
        message += f" (up to {threshold * 100:g}% of rows may fail)"
    return Check(name, status, failed, total, message, action)


def promises(product: Product) -> dict[str, str]:
    """What each of the product's checks stands for, by name, in the order of a result."""
    found, contract = {}, product.contract
    if contract:
        found["schema"] = "must have the contract's columns" + ("" if contract.allow_extra else " and no others")
        found["nonempty"] = "may be empty" if contract.allow_empty else "must have at least one row"
    if contract and contract.key:
        found["unique_key"] = f"no two rows may share ({', '.join(contract.key)})"
    if column := product.partition_column:
        found["partition"] = (
            f"{column} must be the business date" if product.daily else f"{column} must not be null or empty"
        )
    for name, declared in contract.columns.items() if contract else ():
        found |= {f"{kind}:{name}": f"{name} {promise}" for kind, promise in _column_promises(declared)}
    return found | {name: rule.summary for name, rule in product.rules.items()}


def waivable(product: Product) -> list[str]:
    return [name for name in promises(product) if name in product.rules or name.partition(":")[0] in VALUE_CONSTRAINTS]


def _column_promises(column: Column) -> Iterator[tuple[str, str]]:
    yield "type", f"must be {column.type}"
    if column.required:
        yield "not_null", "must not be null"
    if column.min is not None:
        yield "min", f"must be at least {column.min}"
    if column.max is not None:
        yield "max", f"must be at most {column.max}"
    if column.allowed is not None:
        yield (
            "allowed",
            "must be one of " + ", ".join(map(str, column.allowed[:10])) + ", ..." * (len(column.allowed) > 10),
        )
    if column.pattern is not None:
        yield "pattern", f"must match {column.pattern}"
    if (column.min_length, column.max_length) != (None, None):
        most = "or more" if column.max_length is None else f"to {column.max_length}"
        yield "length", f"must have a length of {column.min_length or 0} {most}"
    if column.unique:
        yield "unique", "must not repeat"
