"""The state of reading one project file: where it is, what has been built from it, and what is wrong with it."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pydantic

from dataraft_core.adapters.yamltext import Document, Keys
from dataraft_core.config.environment import Environment
from dataraft_core.config.forms import explained, keys_of
from dataraft_core.definition.address import canonical, is_url
from dataraft_core.definition.automation import Trigger
from dataraft_core.errors import DefinitionError, choices, refuse

DEEPEST = 64
_REPORTED = "depends on a part that has a mistake."


@dataclass
class Reader:
    """Reads one project file. Each product is built when it is first needed, so the file may name them in any order."""

    document: Document
    file: Path
    environment: Environment = field(default_factory=Environment)
    building: list[Keys] = field(default_factory=list)
    triggers: dict[str, Sequence[Trigger]] = field(default_factory=dict)
    """The `runs` of each product, which are no part of its definition."""
    _built: dict[Keys, Any] = field(default_factory=dict)
    _sources: dict[str, Any] = field(default_factory=dict)
    _problems: list[tuple[Keys, str]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.data = self.environment.fill(self.document.data)
        self.folder = self.file.parent

    @property
    def workdir(self) -> str:
        if isinstance(written := self.data.get("workdir"), str | int):
            return self.path(str(written))
        return canonical(os.environ.get("DATARAFT_WORKDIR") or self.folder / ".dataraft")

    def path(self, written: str) -> str:
        """A path as seen from the file, whatever the working directory."""
        path = written.removeprefix("file://")
        return path if is_url(path) else canonical(self.folder / os.path.expanduser(path))  # noqa: PTH111

    def section(self, name: str) -> dict[str, Any]:
        found = self.data.get(name)
        return found if isinstance(found, dict) else {}

    def once(self, keys: Keys, data: Any, validate: Callable[..., Any]) -> Any:
        """The part at `keys`. Its mistakes are noted where it is declared, and not again by each part that uses it."""
        if keys in self.building:
            cycle = [str(part[-1]) for part in (*self.building[self.building.index(keys) :], keys)]
            raise DefinitionError(f"the products form a cycle: {' -> '.join(cycle)}.")
        if keys not in self._built:
            if len(self.building) > DEEPEST:
                raise DefinitionError(
                    f"over {DEEPEST} products in a row need a later one. Declare upstream ones first."
                )
            self.building.append(keys)
            try:
                self._built[keys] = validate(data, context=self)
            except pydantic.ValidationError as error:
                self._built[keys] = None
                self._problems += [((*keys, *keys_of(one)), text) for one in error.errors() for text in explained(one)]
            finally:
                self.building.pop()
        if self._built[keys] is None:
            raise DefinitionError(_REPORTED)
        return self._built[keys]

    def known(self, id: str) -> str:
        if id not in (declared := self.section("products")):
            raise DefinitionError(f"there is no product {id!r}. The products are: {choices(declared)}.")
        return id

    def shared(self, source: Any) -> Any:
        """One object for sources that are declared alike, so that a run reads them once."""
        first = self._sources.setdefault(repr(source), source)
        return first if first == source else source

    def finish(self) -> None:
        """Raise every mistake that was noted, in the order of the file."""
        unset = self.environment.unset
        found = [(keys, f"the environment variable {name} is not set.") for keys, name in unset]
        for keys, text in self._problems:
            if text != _REPORTED and keys not in dict(unset):
                found.append((keys, self.environment.redact(text)))
        refuse(
            ": ".join(filter(None, [self.document.where(keys), ".".join(map(str, keys)), text]))
            for keys, text in sorted(found, key=lambda problem: self.document.line(problem[0]))
        )
