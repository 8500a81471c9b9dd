"""Bare paths become adapters, so that the executor needs to know only protocols."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from typing import Any

from dataraft_core.adapters.csv import Csv
from dataraft_core.adapters.excel.excel import Excel
from dataraft_core.adapters.file import File, format_suffix
from dataraft_core.adapters.jsonlines import JsonLines
from dataraft_core.adapters.parquet import Parquet
from dataraft_core.definition.address import redact
from dataraft_core.definition.product import Product
from dataraft_core.definition.protocols import is_path
from dataraft_core.errors import DefinitionError, choices
from dataraft_core.execution.plan import walk
from dataraft_core.lake.lake import Lake

FORMATS: tuple[type[File], ...] = (Csv, Parquet, JsonLines, Excel)


def format_of(path: str) -> type[File] | None:
    return next((kind for kind in FORMATS if format_suffix(path) in kind.suffixes), None)


def as_source(part: Any, replacing: Any = None) -> Any:
    """A path given in place of a file source keeps those of that source's options that its format has."""
    if not is_path(part):
        return part
    path = os.fspath(part)
    kind = format_of(path)
    if isinstance(replacing, File) and kind in (None, type(replacing)):
        return replacing.replace(path=path)
    if kind is None and format_suffix(path):
        raise _unknown_format(path)
    source = (kind or Parquet)(path)
    if not isinstance(replacing, File):
        return source
    shared = (option.name for option in dataclasses.fields(source)[1:] if hasattr(replacing, option.name))
    return source.replace(**{name: getattr(replacing, name) for name in shared})


def as_target(part: Any) -> Any:
    """A path with the ending of a format is a file, and one with no ending is a lake."""
    if not is_path(part):
        return part
    path = os.fspath(part)
    if (kind := format_of(path)) is None and format_suffix(path):
        raise _unknown_format(path)
    return (kind or Lake)(path)


def with_parts(product: Product, change: Callable[[str | None, Any], Any]) -> Product:
    """The product with `change(name, part)` applied to each input, and with no name to each reference's table."""
    inputs = {name: change(name, part) for name, part in product.inputs.items()}
    tables = {name: change(None, reference.to) for name, reference in product.references.items()}
    changes: dict[str, Any] = {}
    if any(inputs[name] is not part for name, part in product.inputs.items()):
        changes["source"] = inputs if isinstance(product.source, Mapping) else inputs["input"]
    if moved := {
        name: rule.replace(to=tables[name]) for name, rule in product.references.items() if tables[name] is not rule.to
    }:
        changes["rules"] = {**product.rules, **moved}
    return product.replace(**changes) if changes else product


def resolved(root: Product) -> Product:
    """The graph with an adapter in place of each bare path. One path is one source, so it is read once."""
    if not isinstance(root, Product):
        raise DefinitionError(f"Expected a Product, but got a {type(root).__name__}.")
    products: dict[int, Product] = {}
    sources: dict[str, Any] = {}

    def adapter(_: str | None, part: Any) -> Any:
        if is_path(part):
            return sources.setdefault(os.fspath(part), as_source(part))
        return products[id(part)] if isinstance(part, Product) else part

    for product in walk([root]):
        outputs = {
            name: port.replace(target=as_target(port.target))
            for name, port in product.outputs.items()
            if is_path(port.target)
        }
        changed = with_parts(product, adapter)
        products[id(product)] = changed.replace(outputs={**product.outputs, **outputs}) if outputs else changed
    return products[id(root)]


def _unknown_format(path: str) -> DefinitionError:
    known = choices(suffix for kind in FORMATS for suffix in kind.suffixes)
    return DefinitionError(
        f"The format of {redact(path)} is unknown. Use one of {known}, or name it, as in Csv(path) or Lake(path)."
    )
