"""From what a user typed to the lakes, tables and releases that it means."""

from pathlib import Path
from typing import Any

import dataraft_core as dr
from dataraft_core.cli.console import Shell
from dataraft_core.cli.options import DEFAULT_FILE
from dataraft_core.errors import DefinitionError, LakeError, NoReleaseError, choices


def lakes_of(shell: Shell, path: str | None, layer: str = "products") -> list["dr.Lake"]:
    """The lake that was named, else those of the project, else `./lake`."""
    if shell.has_project and not path:
        return list({lake.folder.address: lake for lake, _ in _in_lakes(shell)}.values())
    if not path and not Path("lake").is_dir():
        raise DefinitionError(f"There is no {DEFAULT_FILE} here. Name a lake with --lake, or a project with --file.")
    return [dr.Lake(path or "lake", layer)]


def lake_for_sql(shell: Shell, query: str, path: str | None = None, layer: str = "products") -> "dr.Lake":
    """Return the lake and the layer of the products that a query names."""
    from dataraft_core.definition import sql

    if path or not shell.has_project:
        return lakes_of(shell, path, layer)[0]
    homes = _in_lakes(shell)
    named = [lake for lake, id in homes if id.casefold() in sql.query(query).tables] or [lake for lake, _ in homes]
    if not named:
        raise DefinitionError("No product of this project publishes to a lake. Name one with --lake.")
    return named[0]


def release_named(home: Any, product: str, name: str | None) -> Any:
    """A release by its id, or by the version number with which an id starts. With no name, the current one."""
    if name is None or not name.isdecimal():
        return home.release(product, name)
    for release in home.releases(product):
        if release.version == int(name):
            return release
    raise NoReleaseError(f"{product} has no kept release of version {name}. `dataraft releases` lists them.")


def bundle_release_named(shell: Shell, bundle: str, name: str) -> Any:
    """A bundle's release by its id, or by the version number with which an id starts."""
    lake = lake_of_bundle(shell, bundle)
    for release in lake.bundle_releases(bundle):
        if name in (release.id, str(release.version)):
            return release
    raise NoReleaseError(f"{bundle} has no kept release {name}. `dataraft releases {bundle}` lists them.")


def lake_of_bundle(shell: Shell, bundle: str) -> "dr.Lake":
    return as_lake(*home_of(shell, shell.project.bundle(bundle).lead.id))


def home_of(shell: Shell, id: str | None, path: str | None = None, layer: str = "products") -> tuple[Any, str]:
    """The target that keeps a product's releases, and the product's id."""
    from dataraft_core.plan.validation import needs_releases

    if shell.has_project and not path:
        product = shell.project.product(id)
        if not product.keeps_releases:
            raise DefinitionError(needs_releases(product.id, "This command"))
        return product.primary, product.id
    [lake] = lakes_of(shell, path, layer)
    if not (ids := lake.products()):
        raise LakeError(f"There is no product in the layer {layer} of {lake.folder.address}. Check --lake and --layer.")
    if id not in ids and (id or len(ids) > 1):
        raise DefinitionError(f"Name one of the products of the layer {layer}: {choices(ids)}.")
    return lake, id or ids[0]


def tables_of(shell: Shell, id: str | None, path: str | None, layer: str) -> list[tuple["dr.Lake", str | None]]:
    """Return the lakes and products to work on.

    A lake may be shared, so a project's commands reach only the project's own products.
    """
    if id and not path and shell.has_project and id in shell.project.bundles:
        lake = lake_of_bundle(shell, id)
        return [(lake, member) for member in lake.bundle(id)]
    if id:
        return [(as_lake(*home_of(shell, id, path, layer)), id)]
    if path or not shell.has_project:
        return [(lake, None) for lake in lakes_of(shell, path, layer)]
    found = [(lake, id) for lake, id in _in_lakes(shell) if lake.table(id).is_ours]
    if not found:
        raise NoReleaseError("No product of this project has a release in a lake yet.")
    return list(found)


def _in_lakes(shell: Shell) -> list[tuple["dr.Lake", str]]:
    ports = ((output, product.id) for product in shell.products() for output in product.outputs.values())
    return [(output.target, id) for output, id in ports if isinstance(output.target, dr.Lake)]


def as_lake(home: Any, id: str) -> "dr.Lake":
    if not isinstance(home, dr.Lake):
        raise DefinitionError(f"This command needs a lake, but the first port of {id} is a {type(home).__name__}.")
    return home


def release_before(home: Any, release: "dr.Release") -> Any:
    if not (earlier := [other for other in home.releases(release.product) if other.version < release.version]):
        raise NoReleaseError(f"{release.product} has no kept release before {release.id} to compare it with.")
    return earlier[-1]
