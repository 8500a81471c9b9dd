"""The type that a drafted column gets. It must hold the next delivery's values too, of which little is known."""

import re
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.definition.types import type_name
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.errors import choices

_MONEY = {"amount", "total", "subtotal", "cost", "net", "gross", "fee", "balance", "revenue", "tax", "vat", "salary"}
_MONEY |= {"sales", "payment", "debit", "credit", "fare", "eur", "usd", "gbp", "chf", "betrag", "montant", "importe"}
_PRICES = {"price", "preis", "prix", "precio"}
"""These often have more than two places."""
_COUNTS = {"id", "no", "nr", "number", "code", "count", "n", "qty", "quantity", "cents", "version", "flag", "is"}
_COUNTS |= {"year", "quarter", "month", "week", "day", "hour", "minute", "second"}
_OTHER_MEASURES = {"rate", "share", "ratio", "percent", "pct", "weight", "kg", "time", "score"}
_ENOUGH_ROWS, _ENOUGH_VALUES = 10, 10


def drafted_type(name: str, rows: Delivery) -> tuple[str, str | None]:
    """Return the type of a column that was read from text, with the reason if it is not the inferred one."""
    arrow = rows.schema.field(name).type
    words = _words(name)
    if not (pa.types.is_integer(arrow) or pa.types.is_floating(arrow)) or words & _COUNTS:
        return type_name(arrow), None
    if words & (_MONEY | _PRICES) and not words & _OTHER_MEASURES:
        for places in (4, 6) if words & _PRICES else (2, 4, 6):
            if all(_has_places(batch[name], places) for batch in rows.tables([name])):
                return f"decimal(18,{places})", "its name says money"
    if pa.types.is_integer(arrow) and rows.rows >= _ENOUGH_ROWS and _is_all_zero(rows, name):
        return "decimal(18,6)", "it has only been 0, as rain is on a dry day"
    return type_name(arrow), None


def doubts_of_whole_numbers(rows: Delivery, types: Mapping[str, str]) -> list[str]:
    """Return a note on the integers that may be so only by chance."""
    whole = [name for name, kind in types.items() if kind == "int64" and not _words(name) & _COUNTS]
    names = [name for name in whole if rows.rows >= _ENOUGH_ROWS and _says_little(rows, name)]
    if not names:
        return []
    return [f"Whole numbers, but nearly all the same: {choices(names)}. If one can have decimals, change its type now."]


def _words(name: str) -> set[str]:
    words = set(re.findall(r"[a-z]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", name).lower()))
    return words | {word.removesuffix("s") for word in words}


def _has_places(numbers: pa.ChunkedArray, places: int) -> bool:
    values = numbers.drop_null().cast(pa.float64(), safe=False).to_numpy()
    return bool((values.round(places) == values).all() and (abs(values) < 10.0 ** (14 - places)).all())


def _is_all_zero(rows: Delivery, name: str) -> bool:
    return all(pc.all(pc.equal(batch[name], 0), min_count=0).as_py() for batch in rows.tables([name]))


def _says_little(rows: Delivery, name: str) -> bool:
    """Return whether nearly all values are one. A column of 0 and 1 is a flag."""
    counted = next(rows.tables([name]))[name].drop_null().value_counts()
    values, counts = set(counted.field("values").to_pylist()), counted.field("counts")
    if not values or values == {0, 1} or len(values) >= _ENOUGH_VALUES or max(map(abs, values)) > 10**9:
        return False
    return pc.max(counts).as_py() >= 0.8 * pc.sum(counts).as_py()
