"""One property as a column, and as SQL conditions for the options that a column cannot express."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import pyarrow as pa

from dataraft_core.adapters.odcs import values
from dataraft_core.adapters.odcs.standard import children
from dataraft_core.adapters.odcs.types import column_name, imported_type, physical_length
from dataraft_core.adapters.yamltext import Keys
from dataraft_core.definition.contract import Column
from dataraft_core.definition.sql import literal, quote
from dataraft_core.errors import DefinitionError

BOUNDS = {"minimum": ">=", "maximum": "<=", "exclusiveMinimum": ">", "exclusiveMaximum": "<"}
_LENGTHS = {"minLength": "min_length", "maxLength": "max_length", "minItems": "min_length", "maxItems": "max_length"}
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_TEXT_FORMATS = {
    "uuid": r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    "email": r"[^@\s]+@[^@\s]+",
    "ipv4": rf"({_OCTET}\.){{3}}{_OCTET}",
}
_TIME = r"([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?"
_DESCRIPTIVE = ("elementType", "distanceMetric", "embeddingModel", "embeddingModelVersion", "defaultTimezone")
_SWITCHES = ("uniqueItems", "normalized", "timezone")


@dataclass
class Draft:
    """A column under construction. Each method raises a `DefinitionError` for what cannot be enforced."""

    element: Mapping[str, Any]
    column: Column
    conditions: dict[str, str] = field(default_factory=dict)
    """SQL that no value may make false, by the option that asked for it."""

    @classmethod
    def of(cls, element: Mapping[str, Any]) -> "Draft":
        required = element.get("required", False) or element.get("primaryKey", False)
        unique, description = element.get("unique", False), element.get("description")
        draft = cls(element, Column(imported_type(element), required, unique=unique, description=description))
        if draft.column.type == "string":
            draft.column = draft.column.replace(max_length=physical_length(element))
        if element.get("logicalType") == "time":
            draft._matches("is_time", _TIME)
        return draft

    @property
    def name(self) -> str:
        return column_name(self.element)

    def allow(self, allowed: list[Any]) -> None:
        found = [values.declared(self.column, value) for value in allowed if value is not None]
        self.column = self.column.replace(allowed=found)

    def apply(self, option: str, value: Any) -> None:
        logical, name = self.element.get("logicalType"), quote(self.name)
        if option in _DESCRIPTIVE or (option in _SWITCHES and not value) or (option, value) == ("minProperties", 0):
            return
        if option in BOUNDS:
            self._bound(option, value)
        elif option in _LENGTHS:
            self.column = self.column.replace(**{_LENGTHS[option]: value})
        elif option == "dimensions":
            self.column = self.column.replace(min_length=value, max_length=value)
        elif option == "pattern":
            self.column = self.column.replace(pattern=values.whole(value))
        elif option == "format":
            self._format(value)
        elif option == "multipleOf" and not (pa.types.is_floating(self.column.arrow_type) and Decimal(value) % 1):
            self.conditions[option] = f"{name} % {Decimal(value):f} = 0"
        elif option == "uniqueItems":
            self.conditions[option] = f"list_unique({name}) = list_count({name})"
        elif option == "required":
            fields = {member["name"]: column_name(member) for member in self.element["properties"]}
            if set(value) - set(fields):
                raise DefinitionError("names a field that is not among the properties")
            self.conditions[option] = self._present([fields[member] for member in value])
        elif (option, logical) != ("timezone", "timestamp"):
            raise DefinitionError(f"has no exact counterpart for a column of type {self.column.type}")

    def require(self, member: Mapping[str, Any]) -> None:
        self.conditions[f"{column_name(member)}_required"] = self._present([column_name(member)])

    def _present(self, fields: list[str]) -> str:
        present = " AND ".join(f"({quote(self.name)}).{quote(name)} IS NOT NULL" for name in fields)
        return f"{quote(self.name)} IS NULL OR {present}"

    def _bound(self, option: str, value: Any) -> None:
        name, sign = quote(self.name), BOUNDS[option]
        if self.element.get("logicalType") == "time":
            # Text that is no time at all is left to the condition on its form.
            self.conditions[option] = f"TRY_CAST({name} AS TIME) {sign} CAST({literal(value)} AS TIME)"
        elif option.startswith("exclusive"):
            self.conditions[option] = f"{name} {sign} {values.constant(self.column, value)}"
        else:
            self.column = self.column.replace(**{option[:3]: value})

    def _format(self, form: str) -> None:
        logical = self.element.get("logicalType", "string")
        if logical == "integer" and form.startswith("u"):
            top = min(2 ** int(form[1:]), 10**38) - 1
            self.conditions["format"] = f"{quote(self.name)} BETWEEN 0 AND {top}"
        elif logical == "string":
            if form not in _TEXT_FORMATS or self.column.type != "string":
                raise DefinitionError(f"is {form!r}, and only {', '.join(_TEXT_FORMATS)} are checked. Use a pattern")
            self._matches("format", _TEXT_FORMATS[form])

    def _matches(self, option: str, pattern: str) -> None:
        self.conditions[option] = f"regexp_full_match({quote(self.name)}, {literal(pattern)})"


def remarks(draft: Draft) -> Iterator[str]:
    """Yield a remark wherever the column is not simply what the property says."""
    element, options = draft.element, draft.element.get("logicalTypeOptions", {})
    logical, kind = element.get("logicalType"), draft.column.type
    if draft.name != element["name"]:
        yield f"is the physicalName of {element['name']}, and names the column."
    if element.get("primaryKey") and element.get("required") is False:
        yield "is part of the key, so it is required."
    if logical == "time":
        yield "is a time of day, which is kept as text of the form 23:59:59."
    says_float = "format" in options or element.get("physicalType", "").lower().startswith(("float", "double"))
    if logical == "number" and kind == "float64" and not says_float:
        yield "is read as float64. For exact amounts, give it a physicalType such as decimal(18,2)."
    if logical in ("date", "timestamp", "time") and "format" in options:
        yield f"has the format {options['format']!r}, which is for the source to read (date_format)."
    if "defaultTimezone" in options:
        yield "has a defaultTimezone, which is not applied: a time with no offset is never taken for an instant."
    if "pattern" in options and not (options["pattern"].startswith("^") and options["pattern"].endswith("$")):
        yield "has a pattern without ^ and $, which may match any part of a value."


def inner_demands(element: Mapping[str, Any], keys: Keys = ()) -> Iterator[Keys]:
    """Yield the keys at which the items of a list, or the fields of a struct, declare more than their types."""
    for path, child in children(element):
        yield from ((*keys, *path, *demand) for demand in demands(child))
        yield from inner_demands(child, (*keys, *path))


def demands(element: Mapping[str, Any]) -> Iterator[Keys]:
    """Yield the keys at which a property declares more than its type."""
    for key in ("required", "unique", "primaryKey", "enum", "quality", "relationships"):
        if element.get(key):
            yield (key,)
    for option, value in element.get("logicalTypeOptions", {}).items():
        names_type = option == "format" and element.get("logicalType") != "string" and not value.startswith("u")
        if not (names_type or option == "timezone" or option in _DESCRIPTIVE):
            yield "logicalTypeOptions", option
