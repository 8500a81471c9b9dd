"""The script that runs dbt. It ends with its parent, so that no build goes on once its lock has been freed.

Each line of its input names one of the functions below and their arguments, and is answered on its output.
"""

import json
import os
import pickle
import queue
import re
import sys
import threading
import traceback
from typing import Any
from urllib.parse import quote, urlencode

_BATCH_ROWS = 1 << 17


def run(arguments: list[str]) -> int:
    """Run a command, and return the status with which dbt would exit."""
    outcome = _invoke(arguments)
    if outcome.exception:
        return 2
    return 0 if outcome.success else 1


def selected(arguments: list[str]) -> list[str]:
    outcome = _invoke(arguments)
    if outcome.exception:
        raise outcome.exception
    return [json.loads(line)["unique_id"] for line in outcome.result]


def target() -> dict[str, str]:
    """Describe the target of the last command: its database, its schema in SQL, and the mark around names."""
    adapter = _adapter()
    return {"database": adapter.config.credentials.database, "schema": str(_schema()), "quote": adapter.quote("")[0]}


def create_schema() -> None:
    adapter = _adapter()
    with adapter.connection_named("dataraft"):
        adapter.create_schema(_schema())


def has_relation(name: str) -> bool:
    """Return whether the target's schema has a table or view of this name."""
    adapter = _adapter()
    with adapter.connection_named("dataraft"):
        return any(each.identifier == name for each in adapter.list_relations_without_caching(_schema()))


def rows(statement: str) -> list[tuple[Any, ...]]:
    """Run and commit a statement whose answer is small."""
    adapter = _adapter()
    with adapter.connection_named("dataraft"):
        _, answer = adapter.execute(statement, auto_begin=True, fetch=statement.startswith("SELECT"))
        adapter.commit_if_has_connection()
    return [tuple(row) for row in answer.rows]


def postgres_address() -> str | None:
    """Return the target's address, if it is PostgreSQL."""
    given = _adapter().config.credentials
    if given.type != "postgres":
        return None
    options = {name: getattr(given, name) for name in ("host", "port", "sslmode", "sslcert", "sslkey", "sslrootcert")}
    if given.role:
        options["options"] = "-c role=" + given.role.replace(" ", r"\ ")
    query = urlencode({name: value for name, value in options.items() if value}, quote_via=quote)
    user, password, database = (quote(part, safe="") for part in (given.user, given.password, given.database))
    return f"postgresql://{user}:{password}@/{database}?{query}"


def save_rows(relation: str, path: str) -> list[str]:
    """Write a relation's rows to a file of Arrow batches. They come straight from the driver, since dbt would guess.

    Returns the columns' declared types, unless the driver gives Arrow itself.
    """
    import pyarrow as pa

    # pyspark.pandas sets this in a process that imports it, and pyarrow then drops the offsets of times.
    os.environ.pop("PYARROW_IGNORE_TIMEZONE", None)
    adapter, declared = _adapter(), []
    with adapter.connection_named("dataraft"):
        _, cursor = adapter.connections.add_query(f"SELECT * FROM {relation}", auto_begin=False)
        if adapter.type() == "duckdb":
            reader = cursor.to_arrow_reader(_BATCH_ROWS)
        else:
            names, found = [column[0] for column in cursor.description], cursor.fetchall()
            columns = [pa.array([row[number] for row in found]) for number in range(len(names))]
            reader = pa.table(columns, names=names).to_reader()
            declared = [column.data_type for column in adapter.get_columns_in_relation(_relation(relation))]
        with pa.ipc.new_stream(path, reader.schema) as file:
            for batch in reader:
                file.write_batch(batch)
    return declared


def seed_types(path: str, delimiter: str, declared: list[str]) -> dict[str, str]:
    """Return the kind of value that dbt takes each column of a seed for."""
    import agate
    from dbt_common.clients.agate_helper import from_csv

    table = from_csv(path, text_columns=declared, delimiter=delimiter)
    kinds = {name: type(kind).__name__ for name, kind in zip(table.column_names, table.column_types, strict=True)}
    for name, kind in kinds.items():
        if kind == "Number" and not table.aggregate(agate.MaxPrecision(name)):
            kinds[name] = "Integer"
    return kinds


def _relation(rendered: str) -> Any:
    adapter = _adapter()
    mark = adapter.quote("")[0]
    names = [quoted or plain for quoted, plain in re.findall(f"{mark}([^{mark}]*){mark}|([^.]+)", rendered)]
    database, schema, name = [None, *names][-3:]
    return adapter.Relation.create(database, schema, name, quote_policy=adapter.config.quoting)


def _invoke(arguments: list[str]) -> Any:
    from dbt.cli.main import dbtRunner

    outcome = dbtRunner().invoke(arguments)
    if outcome.exception:
        print(outcome.exception, flush=True)
    return outcome


def _adapter() -> Any:
    from dbt.adapters.factory import FACTORY

    return next(iter(FACTORY.adapters.values()))


def _schema() -> Any:
    config = _adapter().config
    database, schema = config.credentials.database, config.credentials.schema
    return _adapter().Relation.create(database, schema, quote_policy=config.quoting).without_identifier()


def _listen(requests: "queue.Queue[list[Any]]") -> None:
    with os.fdopen(os.dup(sys.stdin.fileno()), "rb") as lines:
        for line in lines:
            requests.put(json.loads(line))
    os._exit(1)


def _serve() -> None:
    answers, requests = os.fdopen(os.dup(sys.stdout.fileno()), "wb"), queue.Queue[list[Any]]()
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    threading.Thread(target=_listen, args=[requests], daemon=True).start()
    while request := requests.get():
        try:
            answer = True, globals()[request[0]](*request[1:])
        except Exception as error:
            traceback.print_exc()
            answer = False, type(error).__name__
        sys.stdout.flush()
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    _serve()
