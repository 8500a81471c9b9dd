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
_MOST_PROBLEMS = 20


def read_contract(source: str | os.PathLike[str] | Mapping[str, Any]) -> Document:
    """A valid document, in the words of version 3.2 and with its numbers as exact decimals."""
    document = read_yaml(source) if isinstance(source, str | os.PathLike) else Document("", source)
    version = document.data.get("apiVersion") if isinstance(document.data, Mapping) else None
    if version not in VERSIONS:
        told = f"an Open Data Contract that can be read has one of these as its apiVersion: {choices(VERSIONS)}."
        raise DefinitionError(f"{place(document, ('apiVersion',))}: {told}")
    document = replace(document, data=_typed(document.data, "", 0))
    if version.startswith("v3.0"):
        for _, element in _elements(document.data):
            _upgrade(element)
    refuse(f"{place(document, keys)}: {problem}" for keys, problem in islice(_problems(document.data), _MOST_PROBLEMS))
    return document


def place(document: Document, keys: Keys) -> str:
    return document.where(keys) if document.file else f"At {'.'.join(map(str, keys)) or 'the top of the contract'}"


def own_settings(element: Mapping[str, Any]) -> Mapping[str, Any]:
    """What an export by DataRaft left in an element's custom properties."""
    found = (custom["value"] for custom in element.get("customProperties", ()) if custom["property"] == ENGINE)
    return next((value for value in found if isinstance(value, Mapping)), {})


def children(element: Mapping[str, Any]) -> Iterator[tuple[Keys, Any]]:
    """The properties directly inside a table or a property."""
    if isinstance(members := element.get("properties"), list):
        yield from ((("properties", number), member) for number, member in enumerate(members))
    if "items" in element:
        yield ("items",), element["items"]
    if isinstance(pair := element.get("map"), dict):
        yield from ((("map", side), pair[side]) for side in ("key", "value") if side in pair)


def _typed(value: Any, key: str, depth: int) -> Any:
    """A copy in which each unquoted scalar is what the standard expects under its key."""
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
    """Every table and every property at any depth, in the order of the file."""

    def within(keys: Keys, element: Any) -> Iterator[tuple[Keys, dict[str, Any]]]:
        if isinstance(element, dict):
            yield keys, element
            for path, child in children(element):
                yield from within((*keys, *path), child)

    for number, table in enumerate(data["schema"] if isinstance(data.get("schema"), list) else ()):
        yield from within(("schema", number), table)


def _upgrade(element: dict[str, Any]) -> None:
    """Version 3.0 marked exclusive bounds with a flag, and named library rules where later ones name metrics."""
    if isinstance(options := element.get("logicalTypeOptions"), dict):
        for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
            if isinstance(options.get(flag), bool) and options.pop(flag) and bound in options:
                options[flag] = options.pop(bound)
    for entry in element["quality"] if isinstance(element.get("quality"), list) else ():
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
    """Each element is validated without those inside it, since the schema takes exponential time on nested ones."""
    yield from _findings(None, _hollow(data, "schema"), ())
    for keys, element in _elements(data):
        kind = (
            "SchemaObject" if len(keys) == 2 else "SchemaProperty" if keys[-2] == "properties" else "SchemaItemProperty"
        )
        alone = _hollow(element, "properties")
        if isinstance(alone.get("items"), dict):
            alone["items"] = {"logicalType": "string"}
        if isinstance(alone.get("map"), dict):
            alone["map"] = {
                key: {"logicalType": "string"} if isinstance(side, dict) else side for key, side in alone["map"].items()
            }
        if kind != "SchemaObject":
            # logicalType is optional, but without one the schema applies the demands of every type at once.
            alone.setdefault(
                "logicalType", "object" if "properties" in alone else "array" if "items" in alone else "string"
            )
        yield from _findings(kind, alone, keys)


def _hollow(element: dict[str, Any], key: str) -> dict[str, Any]:
    members = element.get(key)
    return element | (
        {key: [item for item in members if not isinstance(item, dict)]} if isinstance(members, list) else {}
    )


def _findings(kind: str | None, element: Any, keys: Keys) -> Iterator[tuple[Keys, str]]:
    errors = list(_validator(kind).iter_errors(element))
    # One mistake makes all the keys around it look unexpected too.
    causes = [error for error in errors if error.validator != "unevaluatedProperties"]
    for error in causes or sorted(errors, key=lambda error: len(error.path))[-1:]:
        path = (*keys, *error.path)
        subject = next((key for key in reversed(path) if isinstance(key, str)), "the contract")
        yield path, f"{'an entry of ' * bool(path and isinstance(path[-1], int))}{subject} {_reason(error)}."


def _reason(error: Any) -> str:
    """The validator's own words are used only where they name keys, since a value could be a server's secret."""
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
    return jsonschema.Draft201909Validator({"$defs": schema["$defs"], "$ref": f"#/$defs/{kind}"} if kind else schema)
