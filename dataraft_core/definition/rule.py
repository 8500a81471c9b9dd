"""Quality rules, references to other tables, and waivers."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from dataraft_core.definition import sql
from dataraft_core.definition.frozen import Definition, Frozen, FrozenDict, Names, Text, Threshold, definition
from dataraft_core.definition.history import History
from dataraft_core.definition.masking import masked
from dataraft_core.definition.pandera import is_pandera, pandera_problems
from dataraft_core.definition.protocols import QualityCheck, is_input
from dataraft_core.errors import DefinitionError

Action = Literal["block", "warn", "quarantine"]
FOOTER = "footer"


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
    """A condition on rows or on the whole delivery. It passes while `failed / total <= threshold`.

    Attributes:
        check: A DuckDB SQL expression, a function of a table, a pandera schema, or a `QualityCheck`.
        action: What a failure leads to: `block`, `warn`, or `quarantine`, which sets the failing rows aside.
        threshold: The fraction of rows that may fail, from 0 to 1. `quarantine` needs one.
        nulls: Whether a null verdict fails or passes.
        description: What the rule asks for. It becomes the check's message.
        inputs: Other tables that it reads, by name. A function gets them as keyword arguments. A rule may also read
            `footer`: the lines that its source skipped at the end of a file, as the text columns `c1`, `c2` and so on.

    Raises:
        DefinitionError: The SQL is not one condition, or the action does not suit the check or the threshold.
    """

    check: Annotated[Any, BeforeValidator(_check)]
    action: Action = "block"
    threshold: Threshold | None = None
    nulls: Literal["fail", "pass"] = "fail"
    _: KW_ONLY
    description: str | None = None
    inputs: Annotated[Mapping[Text, Any], Frozen] = FrozenDict()

    _stand_ins = FrozenDict(check=bool, action="block", threshold=1, nulls="fail")

    @property
    def sql(self) -> sql.Sql | None:
        """The parsed expression, or None if the check is not SQL."""
        return sql.condition(self.check) if isinstance(self.check, str) else None

    @property
    def dated(self) -> bool:
        """Whether the rule cannot be judged without a business date."""
        if self.sql:
            return self.sql.dated
        date = self._parameters.get("business_date")
        return date is not None and date.default is date.empty

    def reads(self, table: str) -> bool:
        """Return whether it names a table: in its SQL, or as a parameter of its function."""
        return table.casefold() in self.sql.tables if self.sql else table in self._parameters

    @property
    def reads_footer(self) -> bool:
        """Whether it reads the lines that its source skipped. A function's first parameter is the rows."""
        return self.reads(FOOTER) and next(iter(self._parameters), None) != FOOTER

    @property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        try:
            return inspect.signature(self.check).parameters
        except (TypeError, ValueError):
            return {}

    @property
    def summary(self) -> str:
        """The rule in one line, for people."""
        if isinstance(self.check, str):
            return self.description or masked(self.check)
        return self.description or str(getattr(self.check, "__name__", type(self.check).__name__))

    def problems(self) -> Iterator[str]:
        """Yield a message for each reason that the rule cannot quarantine, and for each mistake in its inputs."""
        yield from _ceiling_problems(self.action, self.threshold)
        if self.action == "quarantine" and self.sql and self.sql.scope == "table":
            yield f"{self.check!r} is one verdict on the table, so it has no rows to quarantine."
        if is_pandera(self.check):
            yield from pandera_problems(self.check)
        if self.inputs and (isinstance(self.check, QualityCheck) or is_pandera(self.check)):
            yield "A pandera schema, or an object with evaluate(), gets only the delivery, so it takes no inputs."
            return
        for name, value in self.inputs.items():
            if name.casefold() in ("input", FOOTER):
                yield f"A rule has the table {name} already. Give its input another name."
            elif not is_input(value):
                yield f"The input {name} is a {type(value).__name__}, but must be a path, a table or another source."
            elif not self.reads(name):
                yield f"The rule never reads its input {name}."


@definition
class Reference(Definition):
    """Each row's `columns` must occur in the columns `on` of another table. A row with a null there passes.

    Attributes:
        columns: The column or columns to look up.
        to: A product, a release, a source or a table. A product is read at its current release.
        on: The other table's columns, in the same order. By default they have the same names.
        action: What a failure leads to: `block`, `warn` or `quarantine`.
        threshold: The fraction of rows that may fail, from 0 to 1. `quarantine` needs one.
        description: What the reference asks for. It becomes the check's message.

    Raises:
        DefinitionError: The columns do not pair up, `to` cannot be read, or `quarantine` has no threshold.
    """

    columns: Names
    to: Any
    on: Names = ()
    action: Action = "block"
    threshold: Threshold | None = None
    _: KW_ONLY
    description: str | None = None

    _stand_ins = FrozenDict(on=(), action="block", threshold=1)

    @property
    def target_columns(self) -> tuple[str, ...]:
        """The columns of the other table that are searched."""
        return self.on or self.columns

    @property
    def summary(self) -> str:
        """The reference in one line, for people."""
        table = getattr(self.to, "id", "the reference table")
        return self.description or f"{', '.join(self.columns)} must occur in {table} ({', '.join(self.target_columns)})"

    def problems(self) -> Iterator[str]:
        """Yield a message for each mistake in the columns, the other table or the threshold."""
        yield from _ceiling_problems(self.action, self.threshold)
        if not self.columns or len(self.columns) != len(self.target_columns):
            yield "A reference needs at least one column, and as many names in on= as it has columns."
        if not is_input(self.to):
            yield f"A reference points to a product, a release, a source or a table, not {type(self.to).__name__}."


AnyRule = Rule | Reference | History


@definition
class Waiver(Definition):
    """Lets the named rules or value constraints fail for the one delivery whose `result.digest` is given.

    Attributes:
        checks: Their names, such as `max:kg`. Types, keys, nulls and rules that raised cannot be waived.
        digest: The `result.digest` of the delivery.
        by: Who allows it.
        reason: Why. It is recorded with the release.
        new_normal: Whether a `History` starts again from this delivery. Otherwise it leaves the delivery out.
            For a waived order of changes, whether the cursor moves to it.

    Raises:
        DefinitionError: It names no check, or a field is blank.
    """

    checks: Annotated[Names, Field(min_length=1)]
    digest: Text
    by: Text
    reason: Text
    new_normal: bool = False

    def describe(self) -> dict[str, Any]:
        """Return the fields as JSON-ready data."""
        described = {"checks": list(self.checks), "digest": self.digest, "by": self.by, "reason": self.reason}
        return described | ({"new_normal": True} if self.new_normal else {})
