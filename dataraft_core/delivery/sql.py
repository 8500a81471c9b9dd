"""SQL over deliveries, in a DuckDB that can reach no file, network or extension."""

import functools
import os
import re
import tempfile
import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from dataraft_core.definition.sql import Parameters, literal
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.pieces import PIECE_ROWS
from dataraft_core.errors import DefinitionError
from dataraft_core.storage.scratch import Scratch

GATE_MEMORY = "1GB"
"""What the gate's whole-delivery queries may hold before they spill to disk."""

Tables = Mapping[str, Delivery | pa.Table]
Values = Mapping[str, Any] | Sequence[Any] | None

_UNKNOWN_NAME = re.compile(r"(\w+) with name (\S+) does not")
_starting = threading.Lock()
_this_thread = threading.local()


def fetch(query: str, tables: Tables, parameters: Values = None) -> pa.Table:
    """Run one query on the calling thread alone, so that even a floating-point sum always comes out the same."""
    with _session(tables, parameters, serial=True) as session:
        _require_select(session, query)
        return session.sql(query, params=parameters or None).to_arrow_table(PIECE_ROWS)


def fetch_on_all_cores(query: str, tables: Tables) -> pa.Table:
    with _session(tables, None, serial=False) as session:
        _require_select(session, query)
        return session.sql(query).to_arrow_table(PIECE_ROWS)


def fetch_again(query: str, rows: pa.Table, parameters: Values = None) -> pa.Table:
    """Run a query over `input`, like `fetch`, for batch after batch. Each thread prepares it only once."""
    sessions = vars(_this_thread).setdefault("sessions", {})
    key = (query, rows.schema, repr(parameters), _zone(parameters), os.getpid())
    if key not in sessions:
        if len(sessions) >= 8:
            sessions.clear()
        session, slot = _session({}, parameters, serial=True), _Scannable(rows)
        _require_select(session, query)
        session.register("input", slot)
        sessions[key] = (session, slot, session.sql(query, params=parameters or None))
    _, slot, relation = sessions[key]
    slot.rows = rows
    try:
        return relation.to_arrow_table(PIECE_ROWS)
    finally:
        slot.rows = rows.schema.empty_table()


def derive(query: str, tables: Tables, parameters: Values, scratch: Scratch) -> Delivery:
    """Run a query on all cores, streaming its rows into a new delivery."""
    with _session(tables, parameters, serial=False) as session:
        relation = session.sql(query, params=parameters or None)
        return stoppable(session, lambda: Delivery.of(relation.to_arrow_reader(PIECE_ROWS), scratch))


def stoppable(session: duckdb.DuckDBPyConnection, stream: Callable[[], Delivery]) -> Delivery:
    """Stream a query's rows on another thread. While it streams, DuckDB itself takes no notice of Ctrl-C."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(stream)
        try:
            return future.result()
        except KeyboardInterrupt:
            while not future.done():
                session.interrupt()
                wait([future], timeout=0.1)
            raise


def diagnose(error: BaseException) -> str | None:
    """The name that a query got wrong, if that is why it failed. The rest of DuckDB's text may quote cell values."""
    if isinstance(error, duckdb.BinderException) and (name := re.search(r'Referenced column ("[^"]*")', str(error))):
        return f"there is no column {name[1]}."
    if isinstance(error, duckdb.CatalogException) and (name := _UNKNOWN_NAME.search(str(error))):
        return f"there is no {name[1].lower()} {name[2]}."
    return None


@dataclass
class _Scannable:
    """Gives DuckDB a fresh stream for each scan, so a query may read a table twice."""

    rows: Delivery | pa.Table

    def __arrow_c_schema__(self) -> object:
        return self.rows.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        if isinstance(self.rows, Delivery):
            return self.rows.reader().__arrow_c_stream__()
        return self.rows.__arrow_c_stream__()


def _require_select(session: duckdb.DuckDBPyConnection, query: str) -> None:
    statements = session.extract_statements(query)
    if len(statements) != 1 or statements[0].type != duckdb.StatementType.SELECT:
        raise DefinitionError("Only a single SELECT can run here.")


def _zone(parameters: Values) -> str:
    return parameters.zone if isinstance(parameters, Parameters) else "UTC"


def _session(tables: Tables, parameters: Values, serial: bool) -> duckdb.DuckDBPyConnection:
    with _starting:
        session = _database(serial, _zone(parameters), os.getpid()).cursor()
    for name, rows in tables.items():
        session.register(name, _Scannable(rows))
    return session


@functools.cache
def _database(serial: bool, zone: str, pid: int) -> duckdb.DuckDBPyConnection:
    config: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
        "temp_directory": str(Path(tempfile.gettempdir(), f"dataraft-sql-{uuid.uuid4().hex}")),
    }
    if serial:
        config |= {"threads": 1, "memory_limit": GATE_MEMORY}
    database = duckdb.connect(config=config)
    database.execute(f"SET GLOBAL TimeZone = {literal(zone)}")
    database.execute("SET enable_external_access = false; SET lock_configuration = true")
    return database
