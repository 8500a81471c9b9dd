"""Quality rules, references to other tables, and waivers."""

import inspect
from collections.abc import Iterator
from dataclasses import KW_ONLY
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from dataraft_core.definition import sql
from dataraft_core.definition.frozen import Definition, FrozenDict, Names, Text, definition
from dataraft_core.definition.protocols import QualityCheck, is_input
from dataraft_core.errors import DefinitionError

Action = Literal["block", "warn", "quarantine"]


def _not_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise DefinitionError("It is the share of rows that may fail, from 0 to 1, not true or false.")
    return value


Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(_not_bool)]


def _check(value: Any) -> Any:
    if isinstance(value, str):
        sql.condition(value)
    elif not callable(value) and not isinstance(value, QualityCheck):
        raise DefinitionError("A rule is an SQL expression, a function of a table, or an object with evaluate().")
    return value


def _ceiling_problems(action: Action, threshold: float | None) -> Iterator[str]:
    if action == "quarantine" and threshold is None:
        yield "quarantine needs a threshold: the largest share of rows that may be set aside, such as 0.01."


@definition
class Rule(Definition):
    """A condition on rows or on the whole delivery. It passes while `failed / total <= threshold`."""

    check: Annotated[Any, BeforeValidator(_check)]
    action: Action = "block"
    threshold: Share | None = None
    nulls: Literal["fail", "pass"] = "fail"
    _: KW_ONLY
    description: str | None = None

    _stand_ins = FrozenDict(check=bool, action="block", threshold=1, nulls="fail")

    @property
    def sql(self) -> sql.Sql | None:
        return sql.condition(self.check) if isinstance(self.check, str) else None

    @property
    def dated(self) -> bool:
        """Whether the rule cannot be judged without a business date."""
        if self.sql:
            return self.sql.dated
        try:
            date = inspect.signature(self.check).parameters.get("business_date")
        except (TypeError, ValueError):
            return False
        return date is not None and date.default is date.empty

    @property
    def summary(self) -> str:
        """The rule in one line, for people."""
        name = getattr(self.check, "__name__", type(self.check).__name__)
        return self.description or (self.check if isinstance(self.check, str) else name)

    def problems(self) -> Iterator[str]:
        yield from _ceiling_problems(self.action, self.threshold)
        if self.action == "quarantine" and self.sql and self.sql.scope == "table":
            yield f"{self.check!r} is one verdict on the table, so it has no rows to quarantine."


@definition
class Reference(Definition):
    """Each row's `columns` must occur in the columns `on` of another table. A row with a null there passes."""

    columns: Names
    to: Any
    on: Names = ()
    action: Action = "block"
    threshold: Share | None = None
    _: KW_ONLY
    description: str | None = None

    _stand_ins = FrozenDict(on=(), action="block", threshold=1)

    @property
    def target_columns(self) -> tuple[str, ...]:
        return self.on or self.columns

    @property
    def summary(self) -> str:
        table = getattr(self.to, "id", "the reference table")
        return self.description or f"{', '.join(self.columns)} must occur in {table} ({', '.join(self.target_columns)})"

    def problems(self) -> Iterator[str]:
        yield from _ceiling_problems(self.action, self.threshold)
        if not self.columns or len(self.columns) != len(self.target_columns):
            yield "A reference needs at least one column, and as many names in on= as it has columns."
        if not is_input(self.to):
            yield f"A reference points to a product, a release, a source or a table, not {type(self.to).__name__}."


@definition
class Waiver(Definition):
    """Lets the named rules or value constraints fail for the one delivery whose `result.digest` is given."""

    checks: Annotated[Names, Field(min_length=1)]
    digest: Text
    by: Text
    reason: Text

    def describe(self) -> dict[str, Any]:
        return {"checks": list(self.checks), "digest": self.digest, "by": self.by, "reason": self.reason}
