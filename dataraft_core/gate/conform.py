"""The `type` checks: giving each column its declared type, exactly."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import pyarrow as pa

from dataraft_core.definition.period import Period
from dataraft_core.definition.types import SCALARS, arrow_type, is_number, storable
from dataraft_core.delivery.convert import ConvertedPiece, conversion_problems, convert, lossless
from dataraft_core.delivery.delivery import Delivery, Origin
from dataraft_core.delivery.notation import settle
from dataraft_core.delivery.pieces import Piece, hold
from dataraft_core.delivery.spelling import Notation
from dataraft_core.gate.batch_checks import Tally, combine
from dataraft_core.gate.engine import Engine
from dataraft_core.gate.inference import inferred_types
from dataraft_core.storage.scratch import Scratch


def target_schema(delivery: Delivery, declared: Mapping[str, pa.DataType]) -> pa.Schema:
    """The declared columns in their order, then the others, with the types that they will be published as."""
    others = {field.name: storable(field.type) for field in delivery.schema if field.name not in declared}
    text = [name for name, arrow in others.items() if arrow == pa.string()]
    if text and delivery.origin.notation:
        others |= inferred_types(delivery, text)
    return pa.schema({**declared, **others})


def conform(delivery: Delivery, schema: pa.Schema, engine: Engine, scratch: Scratch) -> tuple[Delivery, Tally]:
    """The delivery with exactly this schema, and the cells that became null because they did not fit."""
    stored = dict(zip(delivery.schema.names, delivery.schema.types, strict=True))
    wanted = dict(zip(schema.names, schema.types, strict=True))
    if stored == wanted:
        return Delivery(schema, delivery.pieces, files=delivery.files), Tally()

    targets = {name: wanted[name] for name, arrow in stored.items() if not lossless(arrow, wanted[name])}
    pieces, source, found = delivery.pieces, delivery.schema, []
    notations = settle(delivery, targets, engine.map)
    if targets and (delivery.origin.notation or any(notation != Notation() for notation in notations.values())):
        # Reading text is slow enough to do only once. Other conversions are repeated rather than held in memory.
        found = list(engine.map(delivery, partial(_convert_batch, targets, notations, scratch), list(stored)))
        pieces, source = tuple(piece for _, piece in found if piece), pa.schema(stored | targets)
    elif targets:
        found = list(engine.map(delivery, partial(_convert_batch, targets, notations, None), list(targets)))
    typed = Delivery(schema, tuple(ConvertedPiece(piece, source, schema) for piece in pieces))
    return replace(typed, origin=Origin(notations=notations)), combine(tally for tally, _ in found)


def _convert_batch(
    targets: Mapping[str, pa.DataType],
    notations: Mapping[str, Notation],
    room: Scratch | None,
    start: int,
    table: pa.Table,
) -> tuple[Tally, Piece | None]:
    """Convert one batch, noting its invalid cells and a few of their reasons. With `room`, hold the result there."""
    tally, columns = Tally(), dict(zip(table.column_names, table.columns, strict=True))
    for name, target in targets.items():
        columns[name], invalid = convert(table[name], target, notations[name])
        if invalid is not None:
            tally.mark(f"type:{name}", start, invalid)
            tally.notes[f"type:{name}"] = conversion_problems(table[name], invalid, target, notations[name])
    if room:
        return tally, hold(pa.table(columns), room)
    return tally, None


def with_types(read: Delivery, typed: Delivery, types: Mapping[str, str]) -> pa.Schema:
    """Return the schema of `typed` with each of these types that changes no value of its column."""
    schema = typed.schema
    for index, name in enumerate(schema.names):
        if name not in types or (wanted := arrow_type(types[name])) == schema.types[index]:
            continue
        stays_text = read.origin.notation is not None and wanted == pa.string()
        if stays_text or _keeps_values(typed, name, wanted):
            schema = schema.set(index, pa.field(name, wanted))
    return schema


def period_type(read: Delivery, period: Period, released: str | None) -> pa.DataType:
    """Return the type of a period's column that no contract declares: as released, else dates unless it has times."""
    if released:
        return arrow_type(released)
    rows = read.select([period.column])
    found = target_schema(rows, {}).types[0]
    if not pa.types.is_timestamp(found):
        return SCALARS["timestamptz" if period.unit == "hour" else "date"]
    if period.unit == "hour" or found.tz:
        return found

    def holds_dates(_: int, table: pa.Table) -> bool:
        return convert(table.column(0), pa.date32(), read.origin.notation_of(period.column))[1] is None

    # pandas has only midnights for dates.
    return pa.date32() if all(rows.map(holds_dates)) else found


def _keeps_values(rows: Delivery, name: str, wanted: pa.DataType) -> bool:
    """Whether a column fits a type: an empty one fits any, and numbers fit another type of number if all are exact."""

    def fits(_: int, table: pa.Table) -> bool:
        if table[name].null_count == table.num_rows:
            return True
        return is_number(table[name].type) and is_number(wanted) and convert(table[name], wanted)[1] is None

    return all(rows.map(fits, [name]))
