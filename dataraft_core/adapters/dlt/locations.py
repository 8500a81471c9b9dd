"""Where a table of a dlt destination is, in the words of OpenLineage's naming conventions."""

import re
from typing import Any

from dataraft_core.adapters.database.names import Location, TableName
from dataraft_core.adapters.dlt.warehouse import kind_of

_PORTS = {"postgres": 5432, "redshift": 5439, "mysql": 3306, "mssql": 1433}
_SAME_AS = {"postgresql": "postgres", "mariadb": "mysql"}
_REDSHIFT = re.compile(r"([^.]+)\.[^.]+\.([^.]+)\.redshift(-serverless)?\.amazonaws\.com")


def table_location(destination: Any, dataset: str, table: str) -> str | None:
    """Return the namespace and the name as one address, if dlt's settings tell them. It makes no connection."""
    settings = destination.configuration(None, accept_partial=True)
    given, kind = settings.credentials, kind_of(destination)
    if kind == "sqlalchemy":
        kind = str(given.drivername).partition("+")[0]
    kind = _SAME_AS.get(kind, kind)
    if kind == "bigquery":
        project = getattr(settings, "project_id", None) or getattr(given, "project_id", None)
        return project and f"bigquery:///{project}.{dataset}.{table}"
    database, host = getattr(given, "database", None), getattr(given, "host", None)
    if kind == "duckdb" and isinstance(database, str):
        return Location.of_file(kind, database).address(TableName(dataset, table))
    if kind == "snowflake" and host:
        return f"snowflake://{host}/{str(database).upper()}.{dataset}.{table}"
    if kind not in _PORTS or not host:
        return None
    if cluster := _REDSHIFT.fullmatch(host):
        host = f"{cluster[1]}.{cluster[2]}"
    # In MySQL a dataset is a database.
    name = f"{dataset}.{table}" if kind == "mysql" else f"{database}.{dataset}.{table}"
    return f"{kind}://{host}:{given.port or _PORTS[kind]}/{name}"
