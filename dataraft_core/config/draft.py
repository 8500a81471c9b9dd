"""Drafting a contract from one delivery. It promises only what the next delivery is likely to keep."""

import re
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.adapters.file import File, compression_of
from dataraft_core.adapters.tabular import TabularFile
from dataraft_core.adapters.textual import TextFile
from dataraft_core.api.run import check
from dataraft_core.config.layout import with_layout
from dataraft_core.definition.contract import Column, Contract
from dataraft_core.definition.product import Product
from dataraft_core.definition.types import type_name
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.errors import SourceError, choices

_MARKERS = ("NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "NaN", "\\N")
_LOOKS = {
    "numbers": (r"^[-+]?[1-9]\d{0,2}([.,' ]\d{3})+([.,]\d+)?$|^[-+]?(0|[1-9]\d*)([.,]\d+)?$", "decimal(18,2)"),
    "dates": (r"^\d\d?[./-]\d\d?[./-](\d\d){1,2}$", "date"),
}


def id_for(path: str) -> str:
    """Return a product id for a file: `Orders (May) 2026-05-04.csv.gz` gives `orders_may`."""
    if compression_of(path):
        path = Path(path).stem
    plain = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", Path(path).stem)).lower()
    return "_".join(re.findall(r"[a-z0-9]+", re.sub(r"\d{4}-\d\d-\d\d", " ", plain)))[:100] or "product"


@dataclass(frozen=True)
class Draft:
    product: Product
    read: Delivery
    """The file's rows as they were read, with the lines that were skipped."""
    notes: list[str]


def draft(id: str, source: File, given: Collection[str] = ()) -> Draft:
    """Return a product with a drafted layout and contract. The options that were `given` stay as they are.

    The contract has types, which columns are always filled, and an evident key. It has no bounds, patterns or lists.
    """
    source = with_layout(source, given)
    rows = check(Product(id, source), stop_on_failure=True).checked()
    if not rows.rows:
        raise SourceError(f"{source.path} has no rows, so there is nothing to draft a contract from.")
    source, rows, notes = _with_markers(id, source, rows)

    # The gate itself finds what the strictest draft gets wrong.
    types = {field.name: type_name(field.type) for field in rows.schema}
    key = [name for name, kind in types.items() if _names_a_row(name, id) and kind.startswith(("int", "string"))][:1]
    trial = check(Product(id, source, contract=Contract(types, key=key)))
    broken = {name for name, verdict in trial.checks.items() if verdict.blocks}
    if not trial.checks or any(not name.startswith(("not_null:", "unique_key")) for name in broken):
        trial.raise_for_status()
    columns = {name: Column(kind, required=f"not_null:{name}" not in broken) for name, kind in types.items()}
    key = [name for name in key if columns[name].required and "unique_key" not in broken]
    product = Product(id, source, contract=Contract(columns, key=key, version="1.0"))
    assert trial.findings
    return Draft(_plainest(product, given), trial.findings.read, [*notes, *_doubts(rows)])


def _plainest(product: Product, given: Collection[str]) -> Product:
    """Leave out a header on line 1 and its delimiter. The contract finds them, also in a file saved otherwise."""
    source = product.source
    if not isinstance(source, TabularFile) or source.header != 1 or source.columns or len(product.columns) < 2:
        return product
    needless = {"header", "delimiter"} & source.describe().keys() - set(given)
    plainer = product.replace(source=source.replace(**dict.fromkeys(needless)))
    return plainer if check(plainer).ok else product


def _with_markers(id: str, source: File, rows: Delivery) -> tuple[File, Delivery, tuple[str, ...]]:
    """Read the file again with markers such as `NA` as nulls, if that is safe.

    `NA` among numbers or dates is a missing value. Among text it may be a value, so there the user decides.
    """
    if not isinstance(source, TextFile) or not (marked := _markers_by_column(rows)):
        return source, rows, ()
    markers = sorted(set().union(*marked.values()))
    other = source.replace(null=[*source.null, *markers])
    again = check(Product(id, other), stop_on_failure=True).checked()
    text = [name for name in marked if again.schema.field(name).type == pa.string()]
    if not text:
        return other, again, (f"{choices(markers)} is read as a missing value, in: {choices(marked)}.",)
    if not (typed := [name for name in marked if name not in text]):
        return source, rows, ()
    note = (
        f"{choices(markers)} is kept as text, since it may be a value of {choices(text)}. That leaves "
        f"{choices(typed)} as strings. If it always means missing, delete the draft and give --null {markers[0]}."
    )
    return source, rows, (note,)


def _doubts(rows: Delivery) -> Iterator[str]:
    """Yield a note for text that looks like numbers or dates.

    A spelling such as `1,234` or `03/04/2026` has two readings, so its column stays text until the user types it.
    """
    sample = next(rows.tables()).slice(0, 1000)
    text = [field.name for field in sample.schema if field.type == pa.string()]
    for what, (pattern, kind) in _LOOKS.items():
        if names := [name for name in text if pc.all(pc.match_substring_regex(sample[name], pattern)).as_py()]:
            yield (
                f"Kept as text, though it looks like {what}: {choices(names)}. Give it a type such as {kind}, and "
                "`dataraft check` says if its spelling needs an option."
            )


def _markers_by_column(rows: Delivery) -> dict[str, set[str]]:
    names, markers = [field.name for field in rows.schema if field.type == pa.string()], pa.array(_MARKERS)
    if not names:
        return {}
    found: dict[str, set[str]] = {name: set() for name in names}
    for batch in rows.tables(names):
        for name in names:
            found[name].update(batch[name].filter(pc.is_in(batch[name], markers)).unique().to_pylist())
    return {name: seen for name, seen in found.items() if seen}


def _names_a_row(column: str, product: str) -> bool:
    """Whether a column's name says that it identifies a row.

    `id` does, and so does `order_id` in `orders`. `customer_id` does not, even if it happens never to repeat.
    """
    named = re.fullmatch(r"(.*?)[ _-]?id", column.lower())
    if not named:
        return False
    return not named[1] or any(named[1] + ending in (product, *product.split("_")) for ending in ("", "s", "es"))
