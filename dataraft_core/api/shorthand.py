"""Bare paths become adapters, so that the executor needs to know only protocols."""

import dataclasses
import functools
import os
from typing import Any

from dataraft_core.adapters.archive import is_archive, member_names
from dataraft_core.adapters.csv import Csv
from dataraft_core.adapters.dlt.resource import DltSource
from dataraft_core.adapters.excel.excel import Excel
from dataraft_core.adapters.file import File, format_suffix
from dataraft_core.adapters.json_document import Json
from dataraft_core.adapters.jsonlines import JsonLines
from dataraft_core.adapters.parquet import Parquet
from dataraft_core.definition.address import redact
from dataraft_core.definition.frozen import definition
from dataraft_core.definition.protocols import Context, is_from_dlt, is_path
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.errors import DefinitionError, SourceError, choices
from dataraft_core.lake.lake import Lake
from dataraft_core.storage.scratch import Scratch

FORMATS: tuple[type[File], ...] = (Csv, Parquet, JsonLines, Json, Excel)


@definition
class Zip(File):
    """An archive that was given as a bare path. It is read in the one format that its files have."""

    def read(self, context: Context) -> Delivery:
        return self.of_its_format(context).read(context)

    def of_its_format(self, context: Context) -> File:
        blobs = self.snapshots(context, Scratch(copies="none"))
        names = [name for blob in blobs for name in member_names(blob)]
        kinds = list(dict.fromkeys(filter(None, map(format_of, names))))
        if len(kinds) != 1:
            raise SourceError(
                f"{redact(self.path)} does not hold files of one known format. It has: {choices(names[:10])}. "
                "Name those to read, as in data.zip/*.csv."
            )
        return kinds[0](self.path, storage_options=self.storage_options)


def format_of(path: str) -> type[File] | None:
    return next((kind for kind in FORMATS if format_suffix(path) in kind.suffixes), None)


def as_source(value: Any, replacing: Any = None) -> Any:
    """A path given in place of a file source keeps those of that source's options that its format has."""
    if is_from_dlt(value):
        return DltSource(value)
    if not is_path(value):
        return value
    path = os.fspath(value)
    kind = format_of(path)
    if isinstance(replacing, Zip):
        replacing = None
    if isinstance(replacing, JsonLines) and kind is Json:
        kind = JsonLines
    if isinstance(replacing, File) and kind in (None, type(replacing)):
        return replacing.replace(path=path)
    if is_archive(path):
        return Zip(path)
    if kind is None and format_suffix(path):
        raise _unknown_format(path)
    source = (kind or Parquet)(path)
    if not isinstance(replacing, File):
        return source
    shared = (option.name for option in dataclasses.fields(source)[1:] if hasattr(replacing, option.name))
    return source.replace(**{name: getattr(replacing, name) for name in shared})


def as_target(value: Any) -> Any:
    """A path with the ending of a format is a file, and one with no ending is a lake."""
    if not is_path(value):
        return value
    return _target_at(os.fspath(value))


def as_lake(value: Any, layer: str | None) -> Any:
    """A path is a lake, whatever its ending."""
    if is_path(value):
        value = Lake(value)
    return value.replace(layer=layer) if layer and isinstance(value, Lake) else value


@functools.lru_cache
def _target_at(path: str) -> Any:
    if (kind := format_of(path)) is None and format_suffix(path):
        raise _unknown_format(path)
    return (kind or Lake)(path)


def _unknown_format(path: str) -> DefinitionError:
    known = choices(suffix for kind in FORMATS for suffix in kind.suffixes)
    return DefinitionError(
        f"The format of {redact(path)} is unknown. Use one of {known}, or name it, as in Csv(path) or Lake(path)."
    )
