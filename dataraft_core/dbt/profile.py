"""The profile that DataRaft writes for a DuckDB file or a PostgreSQL address."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from dataraft_core.dbt.place import Place
from dataraft_core.delivery.digest import digest_of
from dataraft_core.errors import choices

NAME = "dataraft"
_POSTGRES_OPTIONS = ("host", "user", "password", "sslmode", "sslcert", "sslkey", "sslrootcert")


def attachments(place: Place, databases: Iterable[str]) -> dict[str, str]:
    """Return a DuckDB file for each database that sources name, other than the project's own."""
    others = {name.casefold() for name in databases} - {Path(str(place.database)).stem.casefold()}
    return {name: str(place.area("databases") / f"{digest_of(name)[:16]}.duckdb") for name in sorted(others)}


def postgres_settings(url: str) -> dict[str, Any]:
    """Return the parts of an address under dbt's names."""
    from dataraft_core.adapters.database.names import Location

    parts = urlsplit(Location.parse(url).url)
    found = {"host": parts.hostname, "user": parts.username, "password": parts.password, "dbname": parts.path[1:]}
    settings = {name: unquote(value or "") for name, value in found.items()}
    return {**settings, "port": parts.port or 5432, **dict(parse_qsl(parts.query))}


def address_problems(url: str) -> Iterator[str]:
    try:
        settings = postgres_settings(url)
    except ValueError:
        settings = {}
    if not all(settings.get(name) for name in ("host", "user", "dbname")):
        yield "dbt needs one host, a user and a database in the address, as in postgresql://ana@db/analytics."
    elif unknown := [name for name in dict(parse_qsl(urlsplit(url).query)) if name not in _POSTGRES_OPTIONS]:
        yield f"dbt cannot be given {choices(unknown)} in the address. Use a profile of your own, with profiles_dir=."


def generated(place: Place, databases: Iterable[str]) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the profile, and the environment variables that it names.

    dbt renders a profile as a template, so paths reach it through the environment. So does the password.
    """
    variables: dict[str, str] = {}

    def passed(text: str, prefix: str = "DATARAFT_DBT") -> str:
        name = f"{prefix}_{len(variables)}"
        variables[name] = text
        return f"{{{{ env_var('{name}') }}}}"

    output: dict[str, Any]
    if place.is_postgres:
        settings = postgres_settings(str(place.database))
        port, password = settings.pop("port"), settings.pop("password")
        output = {"type": "postgres", "port": port, "password": password and passed(password, "DBT_ENV_SECRET")}
        output |= {name: passed(value) for name, value in settings.items()} | {"schema": place.schema or "public"}
        variables["PGTZ"] = "UTC"
    else:
        output = {
            "type": "duckdb",
            "path": passed(str(place.database)),
            "schema": place.schema or "main",
            "attach": [{"path": passed(file), "alias": name} for name, file in attachments(place, databases).items()],
            "settings": {"TimeZone": "UTC", "autoinstall_known_extensions": False},
        }
    output["threads"] = min(os.cpu_count() or 1, 8)
    return {NAME: {"target": place.target, "outputs": {place.target: output}}}, variables
