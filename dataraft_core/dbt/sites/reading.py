"""Reading a model from PostgreSQL, in the types that the database declares."""

from dataclasses import replace

import pyarrow as pa

from dataraft_core.adapters.database.failures import explained
from dataraft_core.adapters.database.names import TableName
from dataraft_core.adapters.database.session import Session
from dataraft_core.dbt.state import Held
from dataraft_core.delivery.delivery import Delivery, Origin
from dataraft_core.errors import DbtError
from dataraft_core.storage.scratch import Scratch

_NAME = """
    SELECT nspname::text, relname::text FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE pg_class.oid = to_regclass($1)
"""


def read_model(session: Session, model: Held, scratch: Scratch | None) -> Delivery:
    """A number that no decimal holds comes as text. Unless a contract wants that, the gate then says so."""
    name = model.rendered or model.relation
    with explained(DbtError, f"The model {model.name} could not be read"), session.reading():
        [(schema, table)] = session.rows(_NAME, name)
        stored = session.columns(TableName(schema, table))
        rows = session.read(f"SELECT * FROM {name}", scratch or Scratch(), stored)
    numbers = (column.name for column in stored if column.declared.startswith("numeric"))
    unfit = [name for name in numbers if rows.schema.field(name).type == pa.string()]
    return replace(rows, origin=Origin(types=dict.fromkeys(unfit, "decimal(38,0)")))
