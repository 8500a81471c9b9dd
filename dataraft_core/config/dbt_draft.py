"""A project file for a dbt project: a product for each seed, bound in the seed's place."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dataraft_core.config.draft import id_for
from dataraft_core.dbt.command import Dbt
from dataraft_core.dbt.graph import Graph, Node, is_seed
from dataraft_core.dbt.project import DbtProject
from dataraft_core.dbt.seeds import declared_types

DATABASE = "analytics.duckdb"
_INFERRED = {"Integer": "int32", "Number": "float64", "Date": "date", "Boolean": "bool", "Text": "string"}
"""The kinds of value that dbt finds in a seed. Any other is a time."""


@dataclass(frozen=True)
class DbtDraft:
    products: dict[str, Any]
    dbt: dict[str, Any]
    notes: list[str]


def draft_dbt(folder: str) -> DbtDraft:
    """Return the sections of a project file. Each column has the type that dbt gives it."""
    draft = DbtDraft({}, {"project": folder, "database": DATABASE, "sources": {}}, [])
    project = DbtProject(folder, DATABASE)
    graph = Graph(project.manifest())
    with Dbt(project.place, project.place.area("drafts"), {}) as dbt:
        for name, seed in graph.sources.items():
            if is_seed(seed):
                id = id_for(f"{name.replace('.', '_')}.csv")
                draft.products[id] = _product(seed, project.place.project, dbt, draft.notes)
                draft.dbt["sources"][name] = id
    if unbound := [name for name in graph.sources if not graph.seed_at(name)]:
        draft.notes.append(f"No seed stands for {', '.join(unbound)}. Add a product for each, under dbt's sources.")
    return draft


def _product(seed: Node, project: Path, dbt: Dbt, notes: list[str]) -> dict[str, Any]:
    path, delimiter = project / seed["root_path"] / seed["original_file_path"], seed["config"].get("delimiter") or ","
    stated: Mapping[str, str] = seed["config"].get("column_types") or {}
    declared, columns = declared_types(seed, "duckdb"), {}
    for name, kind in dbt.ask("seed_types", str(path), delimiter, list(stated)).items():
        columns[name] = {"type": declared.get(name.casefold()) or _INFERRED.get(kind, "timestamp"), "required": False}
        if name in stated and name.casefold() not in declared:
            notes.append(f"{seed['name']} declares {name} as {stated[name]}, which a contract has as a string.")
    return {
        "source": {"csv": os.path.relpath(path), "delimiter": delimiter},
        "contract": {"allow_empty": True, "columns": columns},
        "outputs": {"lake": "lake"},
        "runs": "on_arrival",
    }
