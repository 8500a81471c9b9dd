"""Reading a document of any 3.x version as one of 3.2, and holding it to the standard's own JSON Schema."""

import datetime
import functools
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from decimal import Decimal
from importlib import resources
from itertools import islice
from typing import Any

import jsonschema

from dataraft_core.adapters.yamltext import MAX_DEPTH, Document, Keys, Number, read_yaml
from dataraft_core.errors import DefinitionError, choices, refuse

VERSIONS = ("v3.0.0", "v3.0.1", "v3.0.2", "v3.1.0", "v3.2.0")
ENGINE = "dataraft"
"""Names DataRaft's own quality entries and custom properties, which hold what the standard has no words for."""
UNVERSIONED = "unversioned"

COMPARISONS = {
    "mustBe": "=",
    "mustNotBe": "<>",
    "mustBeGreaterThan": ">",
    "mustBeGreaterOrEqualTo": ">=",
    "mustBeLessThan": "<",
    "mustBeLessOrEqualTo": "<=",
}
OPERATORS = (*COMPARISONS, "mustBeBetween", "mustNotBeBetween")

_NUMBERS = (*OPERATORS, "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "priceAmount")
_FLAGS = ("required", "unique", "primaryKey", "partitioned", "criticalDataElement", "uniqueItems", "timezone", "mustBe")
_METRICS_OF_3_0 = {
    "duplicateCount": "duplicateValues",
    "nullCheck": "nullValues",
    "rowCount": "rowCount",
    "validValues": "invalidValues",
}
_DEFINITIONS = {"schema": "SchemaObject", "properties": "SchemaProperty"}
"""The schema's name for an element, by the key of the list that holds it. Any other is the item of an array or map."""
_MOST_PROBLEMS = 20


def read_contract(source: str | os.PathLike[str] | Mapping[str, Any]) -> Document:
    """Read and validate a document. It comes in the words of version 3.2, with its numbers as exact decimals."""
    document = read_yaml(source) if isinstance(source, str | os.PathLike) else Document("", source)
    if not isinstance(document.data, Mapping) or document.data.get("apiVersion") not in VERSIONS:
        told = f"an Open Data Contract that can be read has one of these as its apiVersion: {choices(VERSIONS)}."
        raise DefinitionError(f"{place(document, ('apiVersion',))}: {told}")
    document = replace(document, data=_typed(document.data, "", 0))
    if document.data["apiVersion"].startswith("v3.0"):
        # Version 3.1 asks more of them, and they are not imported.
        document.data.pop("servers", None)
        for _, element in _elements(document.data):
            _upgrade(element)
    refuse(f"{place(document, keys)}: {problem}" for keys, problem in islice(_problems(document.data), _MOST_PROBLEMS))
    return document


def place(document: Document, keys: Keys) -> str:
    if document.file:
        return document.where(keys)
    return f"At {'.'.join(map(str, keys)) or 'the top of the contract'}"


def filled(**entries: Any) -> dict[str, Any]:
    """Leave out the entries that are None, an empty list or an empty dict."""
    return {key: value for key, value in entries.items() if value not in (None, [], {})}


def own_property(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys that give an element these settings, for `own_settings` to find."""
    return {"customProperties": [{"property": ENGINE, "value": settings}]} if settings else {}


def own_settings(element: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return what an export by DataRaft left in an element's custom properties."""
    found = (custom["value"] for custom in element.get("customProperties", ()) if custom["property"] == ENGINE)
    return next((value for value in found if isinstance(value, Mapping)), {})


def children(element: Mapping[str, Any]) -> Iterator[tuple[Keys, Any]]:
    """Yield the properties directly inside a table or a property, each with its keys."""
    for number, member in enumerate(_members(element, "properties")):
        yield ("properties", number), member
    if "items" in element:
        yield ("items",), element["items"]
    if isinstance(pair := element.get("map"), dict):
        yield from ((("map", side), pair[side]) for side in ("key", "value") if side in pair)


def _members(element: Mapping[str, Any], key: str) -> list[Any]:
    """Return the list under a key. Before validation anything may stand there, which counts as an empty list."""
    return element[key] if isinstance(element.get(key), list) else []


def _typed(value: Any, key: str, depth: int) -> Any:
    """Make a copy in which each unquoted scalar is what the standard expects under its key."""
    if depth > MAX_DEPTH:
        raise DefinitionError(f"The contract is nested deeper than the limit of {MAX_DEPTH} levels.")
    if isinstance(value, Mapping):
        return {str(name): _typed(item, name, depth + 1) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_typed(item, key, depth + 1) for item in value]
    if key in _NUMBERS and isinstance(value, Number | float) and Decimal(str(value)).is_finite():
        return Decimal(str(value))
    if key in _FLAGS and value in ("True", "TRUE", "False", "FALSE"):
        return value.lower() == "true"
    if key in ("version", "id", "name") and type(value) is int:
        return str(value)
    return value.isoformat() if isinstance(value, datetime.date) else value


def _elements(data: Mapping[str, Any]) -> Iterator[tuple[Keys, dict[str, Any]]]:
    """Yield every table and every property at any depth, in the order of the file."""

    def within(keys: Keys, element: Any) -> Iterator[tuple[Keys, dict[str, Any]]]:
        if isinstance(element, dict):
            yield keys, element
            for path, child in children(element):
                yield from within((*keys, *path), child)

    for number, table in enumerate(_members(data, "schema")):
        yield from within(("schema", number), table)


def _upgrade(element: dict[str, Any]) -> None:
    """Rewrite an element of version 3.0, which marked exclusive bounds with a flag and had rules for metrics."""
    if isinstance(options := element.get("logicalTypeOptions"), dict):
        for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
            if isinstance(options.get(flag), bool) and options.pop(flag) and bound in options:
                options[flag] = options.pop(bound)
    for entry in _members(element, "quality"):
        if not isinstance(entry, dict) or "metric" in entry or not isinstance(entry.get("rule"), str):
            continue
        if (rule := entry.pop("rule")) not in _METRICS_OF_3_0:
            name = entry.get("name", rule)
            entry.clear()
            entry.update(type="custom", name=name, engine=f"that knows {rule}", implementation=rule)
            continue
        entry["metric"] = _METRICS_OF_3_0[rule]
        if "validValues" in entry:
            entry["arguments"] = {"validValues": entry.pop("validValues")}
        if rule != "rowCount" and not entry.keys() & OPERATORS:
            entry["mustBe"] = 0


def _problems(data: dict[str, Any]) -> Iterator[tuple[Keys, str]]:
    """Validate each element without those inside it, since the schema takes exponential time on nested ones."""
    yield from _findings(None, _hollow(data, "schema"), ())
    for keys, element in _elements(data):
        kind = _DEFINITIONS.get(str(keys[-2]), "SchemaItemProperty")
        alone, stand_in = _hollow(element, "properties"), {"logicalType": "string"}
        if isinstance(alone.get("items"), dict):
            alone["items"] = stand_in
        if isinstance(pair := alone.get("map"), dict):
            alone["map"] = pair | {key: stand_in for key, side in pair.items() if isinstance(side, dict)}
        # logicalType is optional, but without one the schema applies the demands of every type at once.
        if kind != "SchemaObject":
            if "properties" in alone:
                alone.setdefault("logicalType", "object")
            if "items" in alone:
                alone.setdefault("logicalType", "array")
            alone.setdefault("logicalType", "string")
        yield from _findings(kind, alone, keys)


def _hollow(element: dict[str, Any], key: str) -> dict[str, Any]:
    """Copy an element without the elements that it lists under a key."""
    if members := _members(element, key):
        return element | {key: [item for item in members if not isinstance(item, dict)]}
    return dict(element)


def _findings(kind: str | None, element: Any, keys: Keys) -> Iterator[tuple[Keys, str]]:
    errors = list(_validator(kind).iter_errors(element))
    # One mistake makes all the keys around it look unexpected too.
    causes = [error for error in errors if error.validator != "unevaluatedProperties"]
    for error in causes or sorted(errors, key=lambda error: len(error.path))[-1:]:
        path = (*keys, *error.path)
        subject = next((key for key in reversed(path) if isinstance(key, str)), "the contract")
        if path and isinstance(path[-1], int):
            subject = f"an entry of {subject}"
        yield path, f"{subject} {_reason(error)}."


def _reason(error: Any) -> str:
    """Say what is wrong. The validator's words are used only where they name keys, since a value may be a secret."""
    demand = error.validator_value
    match error.validator:
        case "required":
            return f"lacks {choices(name for name in demand if name not in error.instance)}"
        case "enum":
            return f"must be one of: {choices(demand)}"
        case "type":
            return f"must be of the type {demand}"
        case "additionalProperties" | "unevaluatedProperties":
            return f"has a key that the standard does not know there ({error.message.partition('(')[2]}"
        case "oneOf" if all(len(option.get("required", ())) == 1 for option in demand):
            return f"needs exactly one of {choices(option['required'][0] for option in demand)}, with a fitting value"
        case "not" if "required" in demand:
            return f"must not have {choices(demand['required'])} here"
        case "oneOf" | "anyOf":
            return "has none of the forms that the standard allows"
    return f"breaks the standard's {error.validator}: {json.dumps(demand)}"


@functools.cache
def _validator(kind: str | None) -> Any:
    schema = json.loads((resources.files("open_data_contract_standard") / "schema.json").read_bytes())
    if kind:
        schema = {"$defs": schema["$defs"], "$ref": f"#/$defs/{kind}"}
    return jsonschema.Draft201909Validator(schema)
