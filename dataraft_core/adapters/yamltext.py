"""YAML that changes no value: `NO`, `0755`, `1.10`, `10:30` and dates stay the text that was written.

Only `true`, `false`, `null` (or `~`, or nothing) and integers as JSON writes them are typed. Keys are always text.
"""

import decimal
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from dataraft_core.definition.frozen import one_or_many
from dataraft_core.errors import DefinitionError, explain

MAX_BYTES = 8 * 2**20
MAX_DEPTH = 64
MAX_VALUES = 500_000
"""An alias counts as all that it stands for, here and in `MAX_BYTES`, so a small file cannot expand without end."""

Keys = tuple[str | int, ...]

_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,99}")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?")
_PLAINLY_TEXT = re.compile(r"(?!(y|n|yes|no|on|off|true|false|null)\Z)[^\W\d_][^\x85\u2028\u2029]*", re.IGNORECASE)


class Number(str):
    """The exact text of a number that was written without quotes, such as `1.10`."""


@dataclass(frozen=True)
class Document:
    """A file's data, and where in the file each part of it is."""

    file: str
    data: Any
    lines: Mapping[Keys, int] = field(default_factory=dict, repr=False)

    def line(self, keys: Iterable[str | int] = ()) -> int:
        """Return the line of `data[keys[0]][keys[1]]...`, or of the nearest value around it that the file has."""
        path = tuple(keys)
        while path and path not in self.lines:
            path = path[:-1]
        return self.lines.get(path, 1)

    def where(self, keys: Iterable[str | int] = ()) -> str:
        return f"{self.file}, line {self.line(keys)}"


def load_yaml(path: str | os.PathLike[str]) -> Any:
    """Read a file's dicts, lists and scalars. Raises a `DefinitionError` with the file and line."""
    return read_yaml(path).data


def read_yaml(path: str | os.PathLike[str]) -> Document:
    """Read a file as `load_yaml` does, and keep the line of every value."""
    try:
        with Path(path).open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise DefinitionError(f"{path} cannot be read: {explain(error)}") from error
    if len(content) > MAX_BYTES:
        raise DefinitionError(f"{path} is larger than {MAX_BYTES // 2**20} MB, the limit for a YAML file.")
    try:
        return _Builder(str(path), yaml.parse(content, getattr(yaml, "CSafeLoader", yaml.SafeLoader))).document()
    except yaml.MarkedYAMLError as error:
        marks = [mark.line + 1 for mark in (error.problem_mark, error.context_mark) if mark]
        begun = ""
        if marks[-1] != marks[0]:
            begun = f", in the part that begins on line {marks[-1]}"
        hint = "Check the indentation, brackets and quotes, and put quotes around text that holds ': '."
        raise DefinitionError(f"{path}, line {marks[0]}: this is not valid YAML{begun}. {hint}") from error
    except yaml.YAMLError as error:
        raise DefinitionError(f"{path} is not plain text. Save it as UTF-8.") from error


def dump_yaml(data: Any, flow: bool = False) -> str:
    """Write text that readers of YAML 1.1 and 1.2 take to mean `data`. A `Decimal` becomes an exact number.

    With `flow`, a list or a mapping that holds no other is written on one line.
    """
    style = None if flow else False
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120, default_flow_style=style)


@dataclass
class _Builder:
    """Builds from the parser's events, so that each limit stops the reading as soon as it is passed."""

    file: str
    events: Iterator[Any]
    lines: dict[Keys, int] = field(default_factory=dict)
    anchors: dict[str, Any] = field(default_factory=dict)
    values: int = 0
    characters: int = 0

    def document(self) -> Document:
        data = None
        for number, start in enumerate(event for event in self.events if isinstance(event, yaml.DocumentStartEvent)):
            if number:
                raise self._refusal(start, "a second document begins here. Keep one in each file.")
            data = self._value(next(self.events), ())
        return Document(self.file, data, self.lines)

    def _value(self, event: Any, keys: Keys) -> Any:
        self.lines.setdefault(keys, _line(event))
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self._refusal(event, "this alias has no finished anchor above it. Quote text that starts with *.")
            return self._copy(self.anchors[event.anchor], event, len(keys))
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise self._refusal(event, "YAML tags are not read. Quote text that starts with !.")
        self._count(event, len(keys), getattr(event, "value", None))
        value: Any
        if isinstance(event, yaml.MappingStartEvent):
            value = self._mapping(keys)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, (*keys, number)) for number, item in enumerate(self._members())]
        else:
            value = _scalar(event)
        if event.anchor:
            self.anchors[event.anchor] = value
        return value

    def _mapping(self, keys: Keys) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key in self._members():
            if not isinstance(key, yaml.ScalarEvent):
                raise self._refusal(key, "a key must be text. Quote text that starts with { or [.")
            path = (*keys, key.value)
            if key.value in found:
                raise self._refusal(key, f"{key.value!r} is already set on line {self.lines[path]}. Keep one of them.")
            self.lines[path] = _line(key)
            found[key.value] = self._value(next(self.events), path)
        parents = one_or_many(found.get("<<"))
        if not parents or not all(isinstance(parent, dict) for parent in parents):
            return found
        del found["<<"]
        return {name: item for parent in reversed(parents) for name, item in parent.items()} | found

    def _members(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def _copy(self, value: Any, alias: Any, depth: int) -> Any:
        self._count(alias, depth, value)
        if isinstance(value, dict):
            return {key: self._copy(item, alias, depth + 1) for key, item in value.items()}
        if isinstance(value, list):
            return [self._copy(item, alias, depth + 1) for item in value]
        return value

    def _count(self, event: Any, depth: int, value: Any) -> None:
        self.values += 1
        if isinstance(value, str):
            self.characters += len(value)
        if depth > MAX_DEPTH:
            raise self._refusal(event, f"the nesting is deeper than the limit of {MAX_DEPTH} levels.")
        if self.values > MAX_VALUES or self.characters > MAX_BYTES:
            limit = f"{MAX_VALUES:,} values or {MAX_BYTES // 2**20} MB"
            raise self._refusal(event, f"with its aliases expanded, the file passes the limit of {limit}.")

    def _refusal(self, event: Any, problem: str) -> DefinitionError:
        return DefinitionError(f"{self.file}, line {_line(event)}: {problem}")


def _line(event: Any) -> int:
    return event.start_mark.line + 1


def _scalar(event: Any) -> Any:
    text = event.value
    if event.style or event.tag:
        return text
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    if len(text) < 1000 and _NUMBER.fullmatch(text):
        return Number(text)
    return text


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def represent_text(self, text: str) -> yaml.Node:
        style = None if _PLAINLY_TEXT.fullmatch(text) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", str(text), style)

    def represent_decimal(self, number: decimal.Decimal) -> yaml.Node:
        kind = "float" if "." in f"{number:f}" else "int"
        return self.represent_scalar(f"tag:yaml.org,2002:{kind}", f"{number:f}")


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(Number, _Dumper.represent_text)
_Dumper.add_representer(decimal.Decimal, _Dumper.represent_decimal)
_Dumper.add_multi_representer(dict, _Dumper.represent_dict)
