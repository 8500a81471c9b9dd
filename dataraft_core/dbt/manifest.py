"""A project's manifest. dbt parses once for each state of the project's files, whichever process asks."""

import contextlib
import hashlib
import importlib.metadata
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from dataraft_core.dbt.code import Code
from dataraft_core.dbt.command import PARTIAL_PARSE, SUCCEEDED, Dbt
from dataraft_core.dbt.graph import Graph
from dataraft_core.dbt.place import Place, prune, refusal
from dataraft_core.delivery.digest import digest_of
from dataraft_core.errors import DbtError, DefinitionError, DependencyError
from dataraft_core.storage.folder import Folder
from dataraft_core.storage.lock import locked

_FOLDERS = ("models", "seeds", "tests", "analyses", "macros", "snapshots", "functions")
_SUFFIXES = (".sql", ".yml", ".yaml", ".csv", ".py", ".md")
_VARIABLE = re.compile(rb"""env_var\s*\(\s*\\?['"]+(\w+)""")


@dataclass(frozen=True)
class Parsed:
    project: Path
    home: Path
    manifest: dict[str, Any]
    partial_parse: bytes
    """The content of the file that spares a build from parsing again."""

    def code(self, variables: Mapping[str, Any]) -> Code:
        defaults: dict[str, list[Any]] = {}
        for root in (self.project, *_packages(self.project)):
            given = _settings(root).get("vars") or {}
            # A package's name may stand between `vars` and its variables.
            for scope in (given, *(value for value in given.values() if isinstance(value, dict))):
                for name, value in scope.items():
                    defaults.setdefault(str(name), []).append(value)
        return Code(Graph(self.manifest), self.project, variables, defaults)

    def matching(self, dbt: Dbt, selectors: Sequence[str]) -> list[str]:
        """Return the ids of the nodes that some selectors match. dbt is asked once for each state of the project."""
        folder, name = Folder(self.home), f"selected-{digest_of(list(selectors))[:16]}.json"
        if record := folder.read_record(name, 1):
            return record["ids"]
        ids = dbt.selected(*selectors)
        if not re.search(r"--selector=|\b(state|result|source_status):", " ".join(selectors)):
            folder.write_record(name, {"ids": ids}, 1)
        return ids


def parse(place: Place, variables: Mapping[str, Any]) -> Parsed:
    if not (place.project / "dbt_project.yml").is_file():
        raise refusal(DefinitionError(f"{place.project} is not a dbt project: it has no dbt_project.yml."))
    contents = [*_contents(place.project), *_own_profile(place)]
    key = digest_of(repr(place), _versions(place), repr(sorted(variables.items())), contents)
    area = place.area("manifests")
    home = area / key[:16]
    with locked(place.private.folder("manifests"), "parse"):
        if not (home / "parsed").exists():
            home.mkdir(exist_ok=True)
            with Dbt(place, home, variables) as dbt:
                if dbt.run("parse", "--partial-parse") != SUCCEEDED:
                    raise DbtError(f"dbt could not parse {place.project}.", log=dbt.log)
            (home / "parsed").touch()
            prune(area)
        home.touch()
        manifest = json.loads((home / "manifest.json").read_bytes())
        return Parsed(place.project, home, manifest, (home / PARTIAL_PARSE).read_bytes())


def _versions(place: Place) -> list[str]:
    """Return dbt's versions from the packages' metadata, since importing dbt takes a second."""
    packages, extra = ["dbt-core"], "dbt"
    if place.is_file:
        packages.append("dbt-duckdb")
    elif not place.profiles:
        packages, extra = [*packages, "dbt-postgres"], "dbt-postgres"
    try:
        return [importlib.metadata.version(package) for package in packages]
    except importlib.metadata.PackageNotFoundError as error:
        raise DependencyError(error.name, "A dbt project", extra) from error


def _own_profile(place: Place) -> Iterator[Any]:
    if not place.profiles:
        return
    if not (file := place.profiles / "profiles.yml").is_file():
        raise refusal(DefinitionError(f"There is no profiles.yml in {place.profiles}."))
    yield _state_of(file)
    yield [os.environ.get(prefix + name) for prefix in ("DBT_", "DBT_ENGINE_") for name in ("TARGET", "PROFILE")]


def _state_of(file: Path) -> tuple[Any, ...]:
    content = file.read_bytes()
    used = [os.environ.get(name.decode()) for name in _VARIABLE.findall(content)]
    return str(file), hashlib.sha256(content).hexdigest(), used


def _contents(root: Path, packages: bool = True) -> Iterator[Any]:
    """All that parsing depends on: each file that dbt reads, and the environment variables that those name."""
    settings = _settings(root)
    listed = [path for key, paths in settings.items() if str(key).endswith("-paths") for path in paths or ()]
    files = {*root.glob("*.yml"), *root.glob(".dbtignore")}
    for folder in (*_FOLDERS, *listed):
        files.update(file for file in (root / str(folder)).rglob("*") if file.suffix in _SUFFIXES)
    yield from map(_state_of, sorted(filter(Path.is_file, files)))
    if packages:
        for package in _packages(root):
            yield from _contents(package, packages=False)


def _packages(root: Path) -> list[Path]:
    return sorted((root / _settings(root).get("packages-install-path", "dbt_packages")).glob("*"))


def _settings(root: Path) -> dict[str, Any]:
    """Return the content of `dbt_project.yml`, or nothing if it is invalid: that is for dbt to say."""
    with contextlib.suppress(OSError, yaml.YAMLError):
        if isinstance(settings := yaml.safe_load((root / "dbt_project.yml").read_bytes()), dict):
            return settings
    return {}
