"""`DbtProject`, and its models as sources."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, field, replace
from datetime import date
from pathlib import Path
from typing import Annotated, Any, ClassVar

from dataraft_core.dbt.outcome import Build
from dataraft_core.dbt.place import Place, refusal
from dataraft_core.dbt.profile import address_problems
from dataraft_core.dbt.request import Request
from dataraft_core.dbt.window import Window
from dataraft_core.definition.address import Address, canonical, is_url, redact
from dataraft_core.definition.frozen import Definition, Frozen, FrozenDict, Text, definition, one_or_many
from dataraft_core.definition.product import Name
from dataraft_core.definition.protocols import Capabilities, Context
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.errors import DbtError, DefinitionError, choices

_RESERVED = ("main", "system", "temp")


@definition
class DbtProject(Definition):
    """An unmodified dbt project, built in a DuckDB file, in PostgreSQL, or where its own profile says.

    Attributes:
        path: The project's local folder.
        database: A DuckDB file, or a `postgresql://` address. dbt then gets a generated profile.
        profiles_dir: The folder of the team's own `profiles.yml`. Ports then write the tables of bound sources.
        target: One of that profile's targets. With a generated one, what the project sees as `target.name`: `prod`.
        schema: The schema of a generated profile. The default is `main` in DuckDB, and `public` in PostgreSQL.
        vars: dbt's variables, for every build.
        select: dbt's selectors of the nodes that are built, unless a build has selectors of its own.
        exclude: dbt's selectors of the nodes that every build leaves out.
        window_vars: The names of the variables in which a build gives dbt the start and the end of its window.
    """

    path: Address
    database: Address | None = field(default=None, repr=False)
    _: KW_ONLY
    profiles_dir: Address | None = None
    target: Name | None = None
    schema: Name | None = None
    vars: Annotated[Mapping[Text, Any], Frozen] = field(default=FrozenDict(), repr=False)
    select: Text | None = None
    exclude: Text | None = None
    window_vars: tuple[Text, Text] = ("min_date", "max_date")

    @property
    def place(self) -> Place:
        """Where the project is built, as absolute paths."""
        project, database = Path(canonical(self.path)), self.database and canonical(self.database)
        if self.profiles_dir:
            return Place(project, database, self.target, None, Path(canonical(self.profiles_dir)))
        return Place(project, database, self.target or "prod", self.schema)

    def request(self, select: Sequence[str] = (), exclude: Sequence[str] = (), **more: Any) -> Request:
        """Return what a build with these selectors is asked to do."""
        selectors = [f"--select={selector}" for selector in select or one_or_many(self.select)]
        selectors += [f"--exclude={selector}" for selector in (*one_or_many(self.exclude), *exclude)]
        return Request(self.vars, self.window_vars, selectors, **more)

    def problems(self) -> Iterator[str]:
        """Yield the mistakes in the paths and the address."""
        if is_url(self.path) or is_url(self.profiles_dir or ""):
            yield "A dbt project and its profile are in local folders, such as 'analytics'."
        elif self.profiles_dir and self.schema:
            yield "With profiles_dir= the profile names the schema. Leave schema= out."
        elif not self.database:
            if not self.profiles_dir:
                yield "A dbt project needs a database, such as 'analytics.duckdb', or profiles_dir=."
        elif self.place.is_postgres:
            yield from address_problems(self.database)
        elif is_url(self.database):
            yield "The database is a local path or a postgresql:// address. For any other, give profiles_dir= instead."
        elif not re.fullmatch(r"[^.:]+(\.\w+)?", Path(self.database).name) or Path(self.database).stem in _RESERVED:
            yield (
                f"DuckDB names a database after its file, and cannot take {Path(self.database).name!r} as it is. "
                "Use a name like 'analytics.duckdb'."
            )

    def build(
        self,
        sources: Mapping[str, Any] | None = None,
        *,
        select: str | Sequence[str] | None = None,
        exclude: str | Sequence[str] | None = None,
        full_refresh: bool = False,
        vars: Mapping[str, Any] | None = None,
        window: Sequence[date | str] | None = None,
        changed_only: bool = False,
    ) -> Build:
        """Run `dbt build` on exact releases. Builds of one database wait for each other.

        Args:
            sources: A release or a successful result for each `"<source>.<table>"` or seed. Others are unbound.
            select: dbt's selectors of the nodes to build. By default, all of them.
            exclude: dbt's selectors of the nodes to leave out.
            full_refresh: Whether to rebuild incremental models.
            vars: Variables that add to the project's, or replace them.
            window: A start, and an end that is not part of it. dbt gets them as `window_vars` and as event times.
            changed_only: Whether to leave a model whose releases, SQL, macros, variables and parents are the same.

        Returns:
            What the build did.

        Raises:
            DbtError: A source cannot be bound, the selection is empty, or the build failed.
            DependencyError: dbt is not installed.
        """
        from dataraft_core.dbt.build import build

        if not isinstance(sources or {}, Mapping):
            raise refusal(DefinitionError("sources= maps names to releases, as in {'raw.flights': release}."))
        request = self.request(
            one_or_many(select),
            one_or_many(exclude),
            more_variables=vars or {},
            window=None if window is None else Window.of(window),
            changed_only=changed_only,
            full_refresh=full_refresh,
        )
        outcome = build(self.place, sources or {}, request)
        outcome.raise_for_status()
        if not outcome.unchanged and all(node.kind == "operation" for node in outcome.nodes.values()):
            raise DbtError("The selection matches nothing in the project, so nothing was built.", log=outcome.log)
        return outcome

    def manifest(self) -> dict[str, Any]:
        """Return dbt's manifest. The project is parsed only if its files or variables have changed.

        Raises:
            DbtError: dbt cannot parse the project.
        """
        from dataraft_core.dbt.manifest import parse

        return parse(self.place, self.vars).manifest

    def model(self, name: str) -> "DbtModel":
        """Return a source that reads what was last built. It starts no build.

        Args:
            name: A model, seed or snapshot, as `ref` names it. One version is `<name>.v<n>`.
        """
        return DbtModel(self, name)

    def describe(self) -> dict[str, Any]:
        """Return where it is built as JSON-ready data, without any secret."""
        if self.profiles_dir:
            return {"project": self.path, "profiles_dir": self.profiles_dir, "target": self.target}
        return {"project": self.path, "database": redact(str(self.database))}


@definition
class DbtModel(Definition):
    """A source that gives a model's rows only while they are those of a successful build, in which all its tests ran.

    Attributes:
        project: The dbt project.
        name: The model, seed or snapshot.
    """

    project: DbtProject
    name: Text

    capabilities: ClassVar = Capabilities(read=True, lazy=True)

    def read(self, context: Context) -> Delivery:
        """Return the model's rows, with the build and the releases that they came from.

        Raises:
            DbtError: The model cannot be released. It is also a `MissingSourceError` if no build has made it.
        """
        from dataraft_core.dbt.sites.opening import for_reading

        with for_reading(self.project.place, self.project.vars) as site:
            state = site.load()
            held = state.model(self.name)
            if reason := held.refusal:
                raise DbtError(f"The model {self.name} cannot be released: {reason}. Build it again.")
            rows = site.read(held, state, context.scratch)
            if changed := site.changed([table for id, table in state.watched.items() if id in held.live]):
                reason = f"it is a view, and the table of {choices(changed)} has been written since it was tested"
            elif site.load() != state:
                reason = "a build began while it was read"
            if reason:
                raise DbtError(f"The model {self.name} cannot be released: {reason}. Build it again.")
        about: dict[str, Any] = {"build": held.build, "materialized": held.materialized, "built_from": held.built_from}
        about |= {"tests": held.tests, "warnings": held.warnings, "vars": held.vars, "sql": held.sql or None}
        if held.earlier_sql:
            about["earlier_sql"] = held.earlier_sql
        return replace(rows, origin=replace(rows.origin, about=about))

    def rebuild(self, current: Callable[[Mapping[str, Any]], Any]) -> None:
        """Bring the database up to the current release of each source that was bound, if this model is behind.

        Args:
            current: Gives the current release for the `product`, `release` and `uri` that a source was bound to.

        Raises:
            DbtError: The model's build failed, or only a person may give an incremental model its full refresh.
        """
        from dataraft_core.dbt.catch_up import catch_up

        catch_up(self.project.place, self.project.request(), self.name, current)

    def describe(self) -> dict[str, Any]:
        """Return the project's paths and the model's name as JSON-ready data."""
        return {**self.project.describe(), "model": self.name}
