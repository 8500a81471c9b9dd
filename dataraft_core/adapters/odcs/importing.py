"""An Open Data Contract as a product. Every rule that it declares is either enforced or named."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dataraft_core.adapters.odcs import columns, quality
from dataraft_core.adapters.odcs.columns import Draft
from dataraft_core.adapters.odcs.relationships import imported_reference
from dataraft_core.adapters.odcs.standard import ENGINE, UNVERSIONED, own_settings, place, read_contract
from dataraft_core.adapters.odcs.types import column_name
from dataraft_core.adapters.yamltext import Document, Keys
from dataraft_core.definition import sql
from dataraft_core.definition.contract import Contract
from dataraft_core.definition.partitioning import partitioning_of
from dataraft_core.definition.product import TABLE_CHECKS, Product
from dataraft_core.definition.rule import Reference, Rule
from dataraft_core.errors import DefinitionError, choices, refuse


@dataclass(frozen=True)
class Imported:
    """What `import_odcs` or `import_dbt` made of a file.

    Attributes:
        product: It has no source and no ports yet: add them with `.replace(...)`.
        notes: All that a reader should know of the import, beginning with what was skipped.
        skipped: The declared rules that the product does not enforce.
    """

    product: Product
    notes: tuple[str, ...]
    skipped: tuple[str, ...]

    @classmethod
    def of(
        cls, product: Callable[[], Product], notes: Sequence[str], skipped: Sequence[str], skip_unsupported: bool
    ) -> "Imported":
        """Make the product. Raises `DefinitionError` if a rule was skipped, and its loss is not accepted."""
        if skipped and not skip_unsupported:
            advice = "Rewrite these, or accept their loss with skip_unsupported=True (--skip-unsupported)."
            raise DefinitionError(*skipped[:-1], f"{skipped[-1]}\n{advice}")
        return cls(product(), (*(f"Not enforced: {rule}" for rule in skipped), *notes), tuple(skipped))


def import_odcs(
    source: str | os.PathLike[str] | Mapping[str, Any],
    name: str | None = None,
    *,
    references: Mapping[str, Any] | None = None,
    skip_unsupported: bool = False,
) -> Imported:
    """Make a product of one table of an Open Data Contract, of version 3.0 to 3.2.

    Args:
        source: The path of a YAML or JSON file, or its data.
        name: Chooses among several tables.
        references: A product or a source for each table that a relationship points to, by the table's name.
        skip_unsupported: Whether to accept the loss of rules that cannot be enforced.

    Returns:
        The product, with notes on all that it does not simply take over.

    Raises:
        DefinitionError: The document is invalid, `name` does not choose one table, or a rule cannot be enforced.
    """
    document = read_contract(source)
    importer = _Importer(document, _choose(document, name), references or {})
    importer.read()
    return Imported.of(importer.product, importer.notes, importer.skipped, skip_unsupported)


def _choose(document: Document, name: str | None) -> int:
    names, where = [table["name"] for table in document.data.get("schema", ())], place(document, ("schema",))
    if not names:
        raise DefinitionError(f"{where}: the contract has no schema, so there is no table to import.")
    if name is None and len(names) == 1:
        return 0
    advice = f"Choose one by name: {choices(names)}."
    if name is None:
        raise DefinitionError(f"{where}: the contract has several tables. {advice}")
    if names.count(name) != 1:
        raise DefinitionError(f"{where}: not exactly one table is named {name!r}. {advice}")
    return names.index(name)


@dataclass
class _Importer:
    document: Document
    number: int
    references: Mapping[str, Any]
    drafts: dict[str, Draft] = field(default_factory=dict)
    rules: dict[str, Rule | Reference] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    untyped: bool = False
    """A column was skipped, so it can only pass through unchecked."""

    @property
    def table(self) -> Mapping[str, Any]:
        return self.document.data["schema"][self.number]

    def read(self) -> None:
        members = self.table.get("properties", ())
        if not members:
            raise DefinitionError(f"{self._place(())}: the table {self.table['name']} has no properties to import.")
        for names in ([member["name"] for member in members], list(map(column_name, members))):
            if len(set(names)) < len(names):
                twice = choices(sorted({name for name in names if names.count(name) > 1}))
                raise DefinitionError(f"{self._place(())}: several properties are named {twice}. Keep one of each.")
        for number, member in enumerate(members):
            self._column(member, ("properties", number))
        for number, member in enumerate(members):
            if draft := self.drafts.get(member["name"]):
                self._rules(member, ("properties", number), draft)
        self._rules(self.table, (), None)
        if any(member.get("partitioned") for member in members) and "partition_by" not in own_settings(self.table):
            self.notes.append("Partitioning is not imported, since it decides what a run replaces. Set partition_by.")
        if agreed := dict.fromkeys(level["property"] for level in self.document.data.get("slaProperties", ())):
            self.notes.append(f"Service levels are not imported ({choices(agreed)}). Give a port an SLA.")

    def product(self) -> Product:
        data, table, settings = self.document.data, self.table, own_settings(self.table)
        keyed = [draft for draft in self.drafts.values() if draft.element.get("primaryKey")]
        keyed.sort(key=lambda draft: draft.element.get("primaryKeyPosition", -1))
        # What remains of a key that lost a column need not be unique.
        whole = len(keyed) == sum(bool(member.get("primaryKey")) for member in table["properties"])
        description = table.get("description") or data.get("description", {}).get("purpose")
        prose = {"owner": _owner(data.get("team", ())), "description": description}
        version = None if data["version"] == UNVERSIONED else data["version"]
        contract = Contract(
            {draft.name: draft.column for draft in self.drafts.values()},
            key=[draft.name for draft in keyed if whole],
            version=version,
            allow_extra=self.untyped or settings.get("allow_extra", False),
            allow_empty=settings.get("allow_empty", False),
            **prose,
        )
        partition_by = partitioning_of(settings.get("partition_by"))
        name = re.sub(r"[^A-Za-z0-9_.-]|^[.-]", "_", table["name"])[:128]
        return Product(name, contract=contract, rules=self.rules, partition_by=partition_by, **prose)

    def _column(self, member: Mapping[str, Any], keys: Keys) -> None:
        name = column_name(member)
        if member.get("semanticType") == "measure":
            self.notes.append(f"{name} is a measure, not a column. Define it as a Metric.")
            for path in columns.demands(member):
                self._skip((*keys, *path), f"{path[-1]} of {name} is on a measure")
            return
        try:
            self.drafts[member["name"]] = draft = Draft.of(member)
        except DefinitionError as error:
            self.untyped = True
            what = f"the column {name}: {str(error).rstrip('.')}."
            if lost := [str(path[-1]) for path in (*columns.demands(member), *columns.inner_demands(member))]:
                what += f" Not checked either: {choices(dict.fromkeys(lost))}."
            self._skip(keys, what)
            return
        for option, value in member.get("logicalTypeOptions", {}).items():
            with self._enforcing((*keys, "logicalTypeOptions", option), f"{option} of {name}"):
                draft.apply(option, value)
        if "enum" in member:
            with self._enforcing((*keys, "enum"), f"enum of {name}"):
                draft.allow([choice["value"] for choice in member["enum"]])
        for path in columns.inner_demands(member):
            if path[0] == "properties" and path[2:] == ("required",):
                draft.require(member["properties"][path[1]])
            else:
                self._skip((*keys, *path), f"{path[-1]} inside {name} is on a part of a column")
        for option, condition in draft.conditions.items():
            self._add(f"{name}_{option}", Rule(condition, nulls="pass"))
        self.notes += (f"{name} {remark}" for remark in columns.remarks(draft))

    def _rules(self, element: Mapping[str, Any], keys: Keys, on: Draft | None) -> None:
        owner = on.name if on else self.table["name"]
        for number, entry in enumerate(element.get("quality", ())):
            name, kind = entry.get("name") or entry.get("id"), entry.get("metric") or entry.get("type", "text")
            with self._enforcing((*keys, "quality", number), f"the {name or kind} rule of {owner}"):
                if not self._absorbed(entry, on):
                    self._add(name or f"{owner}_{kind}", quality.imported_rule(entry, self.table, self.drafts, on))
        for number, entry in enumerate(element.get("relationships", ())):
            with self._enforcing((*keys, "relationships", number), f"the relationship of {owner}"):
                self._add(*imported_reference(entry, on, self.document.data["schema"], self.references))

    def _absorbed(self, entry: Mapping[str, Any], on: Draft | None) -> bool:
        """Take into the contract an entry that says just what one of its own checks does."""
        if quality.action_of(entry) != "block":
            return False
        if on is None:
            is_nonempty = (entry.get("metric"), entry.get("mustBeGreaterThan")) == ("rowCount", 0)
            return is_nonempty and not own_settings(self.table).get("allow_empty")
        exact = entry.get("implementation")
        if entry.get("engine") == ENGINE and isinstance(exact, Mapping) and exact.keys() <= {"min", "max", "allowed"}:
            on.column = on.column.replace(**exact)
            return True
        arguments = entry.get("arguments", {})
        listed = list(arguments) == ["validValues"] and isinstance(arguments["validValues"], list)
        if listed and entry["metric"] == "invalidValues" and quality.tolerates_none(entry) and not on.column.allowed:
            on.allow(arguments["validValues"])
            return True
        return False

    def _add(self, wanted: str, rule: Rule | Reference) -> None:
        if isinstance(rule, Rule) and rule.sql:
            refuse(sql.unknown_tables(rule.sql, ["input"]))
        name = stem = wanted.replace(":", "_")
        number = 1
        while name in self.rules or name in TABLE_CHECKS:
            number += 1
            name = f"{stem}_{number}"
        self.rules[name] = rule

    @contextlib.contextmanager
    def _enforcing(self, keys: Keys, what: str) -> Iterator[None]:
        try:
            yield
        except DefinitionError as error:
            self._skip(keys, f"{what}: {' '.join(error.problems)}")

    def _skip(self, keys: Keys, what: str) -> None:
        self.skipped.append(f"{self._place(keys)}: {what.rstrip('.')}.")

    def _place(self, keys: Keys) -> str:
        return place(self.document, ("schema", self.number, *keys))


def _owner(team: Any) -> str | None:
    """Name the member with the role of owner, or else the team. In version 3.0 a team is only a list of members."""
    if not isinstance(team, Mapping):
        team = {"members": team}
    for member in team.get("members", ()):
        if member.get("role", "").lower() == "owner" and "dateOut" not in member:
            return member["username"]
    return team.get("name")
