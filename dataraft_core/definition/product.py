"""A product: where a table comes from, what it must satisfy, and where it goes."""

import inspect
import io
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import KW_ONLY
from datetime import date
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, StrictBool

from dataraft_core.definition import partitioning, sql
from dataraft_core.definition.changes import MAX_DELETED, Changes
from dataraft_core.definition.contract import Column, Contract
from dataraft_core.definition.each import Each
from dataraft_core.definition.frozen import Definition, Frozen, FrozenDict, Text, Threshold, definition, one_or_many
from dataraft_core.definition.history import History
from dataraft_core.definition.input import Input
from dataraft_core.definition.period import Daily, Period
from dataraft_core.definition.port import ExecutionConfig, Output
from dataraft_core.definition.protocols import capabilities_of, is_input, is_table
from dataraft_core.definition.retention import Retention
from dataraft_core.definition.rule import FOOTER, AnyRule, Reference, Rule
from dataraft_core.definition.sla import SLA
from dataraft_core.errors import DefinitionError, choices

TABLE_CHECKS = ("schema", "nonempty", "unique_key", "partition")
WITHDRAWN = "withdrawn"
"""The name of the check that a delivery does not undo a rollback or a correction."""
ERASED = "erased"
"""The name of the warning that a delivery had rows which have been erased."""
MISSING_FILES = "missing_files"
"""The name of the check that a period's delivery still has each file that it had before."""
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}")


def safe_name(text: str) -> str:
    """Ids and the names of ports, layers and reports become folder names, so they are kept plain."""
    if not isinstance(text, str) or not _NAME.fullmatch(text):
        raise DefinitionError(f"{text!r} is not a valid name. Use up to 128 letters, digits, '_', '-' and '.'.")
    return text


Name = Annotated[str, AfterValidator(safe_name)]


def check_input(name: str, value: Any) -> None:
    """Raise `DefinitionError` unless the value is one of the seven kinds of input."""
    if isinstance(value, io.IOBase):
        raise DefinitionError(f"{name} is an open file. Give its path instead.")
    if not is_input(value):
        kinds = "a table, a path, a function, a source adapter, a product, a result or a release"
        raise DefinitionError(f"{name} is a {type(value).__name__}, but an input is {kinds}.")


def _source(value: Any) -> Any:
    if value is None:
        return None
    if not isinstance(value, Mapping):
        check_input("the source", _unwrapped(value))
        return value
    for name, item in value.items():
        if not isinstance(name, str):
            raise DefinitionError(f"The name of an input is text, unlike {name!r}.")
        check_input(name, _unwrapped(item))
    return FrozenDict(value) or None


def _unwrapped(value: Any) -> Any:
    return value.product if isinstance(value, Input) else value


def _step(value: Any) -> Any:
    if isinstance(value, str):
        sql.query(value)
    elif is_table(value) or not (callable(value) or hasattr(value, "apply")):
        raise DefinitionError("A step is an SQL query, a function of a table, or an object with apply().")
    return value


def _contract(value: Any) -> Any:
    if not isinstance(value, Contract | None):
        raise DefinitionError(
            f"It takes a Contract, such as Contract({{'id': 'int64'}}), not a {type(value).__name__}."
        )
    return value


def _rules(value: Any) -> Any:
    if not isinstance(value, Mapping | None):
        raise DefinitionError("Give the rules names, as in {'positive': 'amount > 0'}.")
    return value or {}


def _rule(value: Any) -> AnyRule:
    return value if isinstance(value, AnyRule) else Rule(value)


def _ports(value: Any) -> Any:
    if isinstance(value, list | tuple):
        raise DefinitionError("Give the ports names, as in {'lake': lake, 'warehouse': database}.")
    if value is None:
        return {}
    return value if isinstance(value, Mapping) else {"primary": value}


def _port(value: Any) -> Output:
    return value if isinstance(value, Output) else Output(value)


@definition
class Product(Definition):
    """A table that arrives again and again, is checked, and is then committed to its ports in order.

    Args:
        id: The product's name, of letters, digits, `_`, `-` and `.`.
        source: One input, or a dict of named ones. An input is a table, a path, a function, a source adapter,
            a product or an `Input` of one, a result or a release. Without one, each run is given `data=`.
        transform: One step or a list of them: an SQL query, a function of a table, or a `Transform`.
        contract: The columns, types and key that every delivery must have.
        rules: Further checks by name: a `Rule`, a `Reference`, a `History`, or what `Rule` takes.
        outputs: One port, or a dict of named ones in the order of their commits: an `Output`, a target or a path.
        partition_by: A period such as `Daily`, an `Each`, a list of both, or a column. A delivery then replaces only
            its own partitions.
        changes: Makes each delivery a set of changes, which are merged into the table by the contract's key.
        max_deleted: The largest share of a published partition of 100 rows or more that a delivery may take away.
            The default is half. Given for a product with no partitions, it guards the whole table.
        archive: Whether its lake keeps the bytes of each delivered file, so that a run can `replay` them.
        retention: For how long `clean` keeps its releases, rejected rows and archived files.
        catalogs: Those that are told of each run.
        code_version: Stands for the Python code, which `cache=True` cannot see.
        execution: Where and on which engine it runs.
        owner: Who answers for it.
        description: What it holds.

    Raises:
        DefinitionError: With every mistake that was found.
    """

    id: Name
    source: Annotated[Any, BeforeValidator(_source)] = None
    _: KW_ONLY
    transform: Annotated[tuple[Annotated[Any, BeforeValidator(_step)], ...], BeforeValidator(one_or_many)] = ()
    contract: Annotated[Contract | None, BeforeValidator(_contract)] = None
    rules: Annotated[
        Mapping[Text, Annotated[AnyRule, BeforeValidator(_rule)]],
        BeforeValidator(_rules),
        Frozen,
    ] = FrozenDict()
    outputs: Annotated[Mapping[Name, Annotated[Output, BeforeValidator(_port)]], BeforeValidator(_ports), Frozen] = (
        FrozenDict()
    )
    partition_by: Annotated[Any, BeforeValidator(partitioning.as_partitioning)] = None
    changes: Changes | None = None
    max_deleted: Threshold | None = None
    archive: StrictBool = False
    retention: Retention | None = None
    catalogs: Annotated[tuple[Any, ...], BeforeValidator(one_or_many)] = ()
    code_version: Text | None = None
    execution: ExecutionConfig | None = None
    owner: str | None = None
    description: str | None = None

    _stand_ins = FrozenDict(
        id="unnamed",
        source=None,
        transform="SELECT 1",
        contract=None,
        rules="1 = 1",
        outputs="lake",
        partition_by=None,
        changes=None,
        max_deleted=None,
        code_version=None,
        execution=None,
    )

    def __post_init__(self) -> None:
        vars(self)["_inputs"] = FrozenDict({name: _unwrapped(part) for name, part in self._declared.items()})
        super().__post_init__()
        vars(self)["_defined_at"] = _caller()
        inherited = (part.dated_by for part in self.inputs.values() if isinstance(part, Product))
        vars(self)["_dated_by"] = self.period or min(filter(None, inherited), key=Period.rank, default=None)

    @property
    def defined_at(self) -> tuple[str, int] | None:
        """The file and line of the user's code that made this product."""
        return vars(self)["_defined_at"]

    @property
    def inputs(self) -> Mapping[str, Any]:
        """The inputs by name. A lone one is named `input`."""
        return vars(self)["_inputs"]

    @property
    def readings(self) -> Mapping[str, Input]:
        """How each input that is a product is read, by its name."""
        parts = ((name, part) for name, part in self._declared.items() if isinstance(part, Product | Input))
        return {name: part if isinstance(part, Input) else Input(part) for name, part in parts}

    @property
    def _declared(self) -> Mapping[str, Any]:
        if self.source is None:
            return {}
        return self.source if isinstance(self.source, Mapping) else {"input": self.source}

    @property
    def columns(self) -> Mapping[str, Column]:
        """The contract's columns. Empty without a contract."""
        return self.contract.columns if self.contract else {}

    @property
    def unique(self) -> Mapping[str, tuple[str, ...]]:
        """The sets of columns that the contract makes unique, by the name of their check."""
        return self.contract.unique if self.contract else {}

    @property
    def references(self) -> Mapping[str, Reference]:
        """Those of the rules that refer to another table."""
        return {name: rule for name, rule in self.rules.items() if isinstance(rule, Reference)}

    @property
    def history_rules(self) -> Mapping[str, History]:
        """Those of the rules that compare a delivery with the earlier ones."""
        return {name: rule for name, rule in self.rules.items() if isinstance(rule, History)}

    @property
    def rule_inputs(self) -> Mapping[str, Any]:
        """The other tables that its rules read, by name."""
        rules = (rule for rule in self.rules.values() if isinstance(rule, Rule))
        return {name: value for rule in rules for name, value in rule.inputs.items()}

    @property
    def everything_read(self) -> list[Any]:
        """Its inputs, those of its rules, and the tables that it refers to."""
        referred = (reference.to for reference in self.references.values())
        return [*self.inputs.values(), *self.rule_inputs.values(), *referred]

    @property
    def upstream(self) -> list["Product"]:
        """The products that this one reads or refers to."""
        return [part for part in self.everything_read if isinstance(part, Product)]

    @property
    def answers_to(self) -> str | None:
        """Its owner or, if it names none, its contract's."""
        return self.owner or (self.contract.owner if self.contract else None)

    @property
    def primary(self) -> Any:
        """The first port's target, or None."""
        return next((output.target for output in self.outputs.values()), None)

    @property
    def keeps_releases(self) -> bool:
        """Whether the first port's target keeps each delivery as a release. A bare path has no target yet."""
        return capabilities_of(self.primary).immutable

    @property
    def period(self) -> Period | None:
        """The partitioning, if it is by business date."""
        return next((part for part in one_or_many(self.partition_by) if isinstance(part, Period)), None)

    @property
    def each(self) -> Each | None:
        """The partitioning, if each value of a column is delivered by itself."""
        return next((part for part in one_or_many(self.partition_by) if isinstance(part, Each)), None)

    def sla_of(self, port: str, value: str | None = None) -> SLA | None:
        """Return a port's SLA, or that which takes its place for one value."""
        own = self.outputs[port].sla if port in self.outputs else None
        return self.each.sla.get(value, own) if own and self.each and value else own

    @property
    def dated_by(self) -> Period | None:
        """The periods that its business dates name: its own, else the shortest of the products that it reads."""
        return vars(self)["_dated_by"]

    @property
    def daily(self) -> Daily | None:
        """The partitioning, if it is by day."""
        return self.period if isinstance(self.period, Daily) else None

    @property
    def partition_column(self) -> str | None:
        """The column whose values name the partitions, if there are any. Of two, that of the periods."""
        divider = self.period or self.each
        return divider.column if divider else self.partition_by

    @property
    def value_column(self) -> str | None:
        """The column, if a delivery replaces whichever values it has there."""
        return self.partition_by if isinstance(self.partition_by, str) else None

    def label(self, business_date: date) -> str:
        """Return a business date's name for people, such as `2026-05` for a month."""
        return self.dated_by.label(business_date) if self.dated_by else str(business_date)

    def problems(self) -> Iterator[str]:
        found = [*self._flow_problems(), *self._rule_problems(), *self._partition_problems(), *self._port_problems()]
        found += self._change_problems()
        return (f"Product {self.id}: {problem}" for problem in found)

    def unknown_tables(self, inputs: Collection[str]) -> Iterator[str]:
        """Yield a problem for each table that the transform's SQL names, but that these inputs do not give it."""
        for number, step in enumerate(self.transform):
            visible = dict.fromkeys(inputs)
            if number > 0 or len(inputs) == 1:
                visible["input"] = None
            if isinstance(step, str):
                yield from sql.unknown_tables(sql.query(step), visible)

    def _flow_problems(self) -> Iterator[str]:
        if len(self.inputs) > 1 and not self.transform:
            yield "several inputs need a transform that combines them."
        if len({str(name).casefold() for name in self.inputs}) < len(self.inputs):
            yield "two inputs have names that differ only by letter case."
        if self.inputs:
            yield from self.unknown_tables(self.inputs)
        if any(not hasattr(catalog, "publish") for catalog in self.catalogs):
            yield "a catalog needs a publish(record) method."

    def _partition_problems(self) -> Iterator[str]:
        if self.contract and self.partition_column:
            yield from partitioning.column_problems(self.contract, self.partition_column, self.period, self.each)
        if self.each and self.each.sla and not any(output.sla for output in self.outputs.values()):
            yield "sla= of Each takes the place of a port's SLA, so give a port one for the other values."
        if self.period and self.period.restated and self.history_rules:
            yield "a history compares one day with earlier ones, so it cannot judge a delivery that covers several."
        for name, reading in self.readings.items():
            found = partitioning.reading_problems(name, reading, self.period, self.transform, len(self.inputs) == 1)
            yield from (f"the input {name} {problem}" for problem in found)

    def _rule_problems(self) -> Iterator[str]:
        for name in self.rules:
            if name in TABLE_CHECKS or ":" in name:
                yield f"the rule name {name!r} is kept for contract checks: {choices(TABLE_CHECKS)} and names with ':'."
            if name in (MAX_DELETED, WITHDRAWN, MISSING_FILES, ERASED):
                yield f"the rule name {name!r} is kept for a check on what a delivery replaces."
        yield from self._rule_input_problems()
        for name, history in self.history_rules.items():
            if self.contract and not self.contract.allow_extra:
                yield from _unknown_columns(f"ignore= of {name}", history.ignore, self.contract)
        for name, reference in self.references.items():
            yield from _unknown_columns(f"the reference {name}", reference.columns, self.contract)
            if isinstance(reference.to, Product):
                yield from _unknown_columns(f"on= of {name}", reference.target_columns, reference.to.contract)

    def _rule_input_problems(self) -> Iterator[str]:
        taken = {name.casefold(): value for name, value in self.inputs.items()}
        for rule in self.rules.values():
            if not isinstance(rule, Rule):
                continue
            if rule.sql:
                yield from sql.unknown_tables(rule.sql, ["input", FOOTER, *rule.inputs])
            for name, value in rule.inputs.items():
                other = taken.setdefault(name.casefold(), value)
                if other is not value and not (
                    isinstance(other, str | Definition) and type(other) is type(value) and other == value
                ):
                    yield f"two different inputs have the name {name}."

    def _change_problems(self) -> Iterator[str]:
        if not self.changes:
            return
        yield from self.changes.contract_problems(self.contract)
        if self.partition_by:
            yield "changes are merged by key across the whole table, so it cannot have partition_by as well."
        if self.max_deleted is not None:
            yield "it has changes, so max_deleted belongs in Changes(...)."

    def _port_problems(self) -> Iterator[str]:
        if self.period and self.period.unit not in ("hour", "day"):
            for name, output in self.outputs.items():
                if output.sla and output.sla.weekdays:
                    yield f"the SLA of {name} cannot leave out weekdays, since each {self.period.unit} is due once."
        for name, output in list(self.outputs.items())[:1]:
            if output.view:
                yield f"the first port, {name}, holds the product itself, so only a later one can have a view."
        for name, output in list(self.outputs.items())[1:]:
            if hasattr(output.target, "execute") and not hasattr(output.target, "write"):
                yield f"the port {name} owns its transaction, so it must be the first port."

    def __repr__(self) -> str:
        return f"Product({self.id!r}, rules={list(self.rules)}, outputs={list(self.outputs)})"


def _caller() -> tuple[str, int] | None:
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in (
        "dataraft_core",
        "dataraft_dagster",
        "pydantic",
    ):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else None


def _unknown_columns(user: str, names: Any, contract: Contract | None) -> Iterator[str]:
    for name in names:
        if contract and not contract.allow_extra and name not in contract.columns:
            yield f"{user} names the column {name!r}, but the columns are: {choices(contract.columns)}."
