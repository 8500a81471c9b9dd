"""Giving a port only what its view leaves in: of the rows, and of all that is said about them."""

from collections.abc import Iterator
from dataclasses import replace

import duckdb
import pyarrow as pa

from dataraft_core.definition.contract import Column, Contract
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.record import through_view
from dataraft_core.definition.types import storable
from dataraft_core.definition.view import View
from dataraft_core.delivery.arrange import stacked
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.digest import digest_of
from dataraft_core.delivery.sql import derive, diagnose
from dataraft_core.errors import DefinitionError, UnfitError, explain
from dataraft_core.storage.scratch import Scratch


def rows_through(view: View, rows: Delivery, context: Context) -> Delivery:
    """Return the rows that the view gives. Raises `UnfitError` if it cannot be applied to them."""
    parameters = context.parameters(view.query.parameters)
    parameters.update(view.token_parameters())
    used = rows.select(view.query.columns(rows.schema.names) or rows.schema.names[:1])
    try:
        found = derive(view.runnable, {"input": used}, parameters, context.scratch or Scratch())
    except (duckdb.Error, OSError, pa.ArrowException) as error:
        raise UnfitError(f"its view cannot be applied: {diagnose(error) or explain(error, path=False)}") from error
    if len({name.casefold() for name in found.schema.names}) < len(found.schema):
        raise UnfitError("its view gives two columns one name.")
    return stacked(pa.schema([(field.name, storable(field.type)) for field in found.schema]), found)


def context_through(view: View, rows: Delivery, context: Context) -> Context:
    """Return a run's context as a port gets it with the view's `rows`."""
    key = kept_key(view, context)
    try:
        columns = {field.name: Column(field.type, required=field.name in key) for field in rows.schema}
    except DefinitionError as error:
        raise UnfitError(f"its view gives a column that no port can hold: {error}") from None
    contract = Contract(columns, key, allow_empty=True)
    contract = contract.replace(version=f"view-{digest_of(contract.fingerprint)[:12]}")
    provenance = through_view(context.provenance, contract.describe(), rows.rows)
    context = replace(context, contract=contract, provenance=provenance, changes=None, cursor=None)
    if not all(map(view.keeps, context.partition_columns)):
        return replace(context, partition_by=None, partitions=None)
    return context


def kept_key(view: View, context: Context) -> tuple[str, ...]:
    """Return the product's key, if the view passes all of it on."""
    key = context.contract.key if context.contract else ()
    return key if all(map(view.keeps, key)) else ()


def declared_schema(view: View, context: Context) -> pa.Schema | None:
    """Return the view's columns, if the contract tells them. Raises `UnfitError` if the view does not suit that."""
    contract = context.contract
    if not contract or contract.allow_extra:
        return None
    if view.query.dated and not context.business_date:
        return None
    rows = rows_through(view, Delivery(contract.schema, ()), context)
    context_through(view, rows, context)
    return rows.schema


def view_problems(view: View, context: Context, replaces_partitions: bool, upserts: bool) -> Iterator[str]:
    """Yield what keeps a port from having this view."""
    try:
        declared_schema(view, context)
    except (UnfitError, DefinitionError) as error:
        yield str(error)
    for column in context.partition_columns:
        if replaces_partitions and not view.keeps(column):
            yield f"it replaces rows by {column}, so its view must pass that column on as it is."
    if upserts and context.contract and context.contract.key and not kept_key(view, context):
        yield "it matches rows by key, so its view must pass the key on as it is."
    if upserts and view.filters and not context.changes:
        yield "it never deletes, so it would keep a row that its view's WHERE no longer takes. Let it replace."
    if context.changes and view.query.dated:
        yield "it gets the whole table of a product with changes, so its view cannot use the business date."
