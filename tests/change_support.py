"""A product with changes, and short ways to write its deliveries and read its ports."""

import pyarrow as pa

import dataraft_core as dr

CONTRACT = dr.Contract({"id": "int64", "at": "int64", "kg": dr.Column("int64", min=0)}, key="id")
CHANGES = dr.Changes(order_by="at", deleted="op = 'D'")
_SCHEMA = pa.schema({"id": pa.int64(), "at": pa.int64(), "kg": pa.int64(), "op": pa.string()})


def orders(source=None, **options):
    return dr.Product("orders", source, **{"contract": CONTRACT, "changes": CHANGES, "outputs": "lake", **options})


def feed(*rows):
    """Rows as `(id, at, kg)`, and deletes as `(id, at)`."""
    records = [dict(zip(_SCHEMA.names, row, strict=False), op="U" if len(row) == 3 else "D") for row in rows]
    return pa.Table.from_pylist(records, _SCHEMA)


def send(product, *rows, **options):
    return dr.run(product, feed(*rows), stop_on_failure=False, **options)


def rows_of(table):
    return [tuple(row.values()) for row in table.select(["id", "at", "kg"]).to_pylist()]


def held(target=None):
    """What a port holds, sorted. By default, the lake."""
    loose = CONTRACT.replace(key=(), allow_empty=True, allow_extra=True)
    read = dr.check(dr.Product("orders", target or dr.Lake("lake"), contract=loose))
    return [] if read.status == "missing" else sorted(rows_of(read.collect()))


def counts(result):
    changes = result.changes
    return changes.inserted, changes.updated, changes.deleted, changes.unchanged
