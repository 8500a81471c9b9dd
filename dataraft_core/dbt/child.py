"""The script that runs dbt. It ends with its parent, so that no build goes on once its lock has been freed.

Each line of its input names one of the functions below and their arguments, and is answered on its output.
"""

import json
import os
import pickle
import queue
import sys
import threading
import traceback
from typing import Any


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


def table(query: str) -> Any:
    """Return a query's rows as Arrow. They come straight from the driver, since dbt would guess their types."""
    import pyarrow as pa

    # pyspark.pandas sets this in a process that imports it, and pyarrow then drops the offsets of times.
    os.environ.pop("PYARROW_IGNORE_TIMEZONE", None)
    adapter = _adapter()
    with adapter.connection_named("dataraft"):
        _, cursor = adapter.connections.add_query(query, auto_begin=False)
        names, found = [column[0] for column in cursor.description], cursor.fetchall()
    return pa.table([pa.array([row[number] for row in found]) for number in range(len(names))], names=names)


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
