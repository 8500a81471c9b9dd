"""Drafting a contract from what has come so far. It promises only what the next delivery is likely to keep."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.adapters.compression import compression_of
from dataraft_core.adapters.database.database import Database
from dataraft_core.adapters.file import File
from dataraft_core.adapters.tabular import TabularFile
from dataraft_core.adapters.textual import TextFile
from dataraft_core.api.run import check
from dataraft_core.config.draft_types import doubts_of_whole_numbers, drafted_type
from dataraft_core.config.file_set import SENDER, FileSet
from dataraft_core.config.layout import with_layout
from dataraft_core.definition.contract import Column, Contract
from dataraft_core.definition.each import Each
from dataraft_core.definition.history import History
from dataraft_core.definition.period import Daily, Monthly, Period
from dataraft_core.definition.product import Product
from dataraft_core.definition.rule import AnyRule, Rule
from dataraft_core.definition.slice import Slice
from dataraft_core.definition.types import type_name
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.errors import SourceError, choices
from dataraft_core.execution.result import Result
from dataraft_core.history.exact import FEWEST

_MARKERS = ("NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "NaN", "\\N")
_LOOKS = {
    "numbers": (r"^[-+]?[1-9]\d{0,2}([.,' ]\d{3})+([.,]\d+)?$|^[-+]?(0|[1-9]\d*)([.,]\d+)?$", "decimal(18,2)"),
    "dates": (r"^\d\d?[./-]\d\d?[./-](\d\d){1,2}$", "date"),
}


def id_for(path: str) -> str:
    """Return a product id for a file: `Orders (May) 2026-05-04.csv.gz` gives `orders_may`."""
    if compression_of(path):
        path = Path(path).stem
    undated = re.sub(r"\d{4}-\d\d-\d\d|\{business_date.*?\}|\{sender\}", " ", path)
    return _plain(Path(undated).stem) or _plain(Path(undated).parent.name) or "product"


def _plain(text: str) -> str:
    plain = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text)).lower()
    return "_".join(re.findall(r"[a-z0-9]+", plain))[:100]


@dataclass(frozen=True)
class Draft:
    product: Product
    read: Delivery
    """The rows as they were read, with the lines that were skipped."""
    notes: list[str]
    evidence: Mapping[str, str]
    """What speaks for each rule, by its name."""


def draft(id: str, source: File | Database, given: Collection[str] = (), files: FileSet | None = None) -> Draft:
    """Return a product with a drafted layout, contract and rules. The options that were `given` stay as they are.

    Only types and an evident key block. Its rules, on the number of rows and on the history, only warn.
    """
    if isinstance(source, File):
        # The files of all periods are read at once, and two periods may well have the same rows.
        source = with_layout(source.replace(allow_repeats=bool(files and (files.dated or files.senders))), given)
    rows = check(Product(id, source), stop_on_failure=True).checked()
    if not rows.rows:
        where = source.path if isinstance(source, File) else "The table"
        raise SourceError(f"{where} has no rows, so there is nothing to draft a contract from.")
    types, notes = {field.name: type_name(field.type) for field in rows.schema}, []
    if isinstance(source, TextFile):
        source, rows, marked = _with_markers(id, source, rows)
        drafted = {name: drafted_type(name, rows) for name in rows.schema.names}
        types = {name: kind for name, (kind, _) in drafted.items()}
        notes = [*marked, *(f"{name} is {kind}, since {why}." for name, (kind, why) in drafted.items() if why)]
        notes += doubts_of_whole_numbers(rows, types)

    each = _each_of(id, source, files, rows) if files and files.senders else None
    period = _period_of(id, source, files, rows, each) if files and files.dated else None
    key = [name for name, kind in types.items() if _names_a_row(name, id) and kind.startswith(("int", "string"))][:1]
    if period and key and period.column in types:
        # Whether an id comes again in a later period cannot be told.
        key.insert(0, period.column)
    if each and key and each.column in types:
        key.insert(0, each.column)
    dividers = [part for part in (period, each) if part]
    is_by_file = any(part.column not in types for part in dividers)
    if each and each.column in types:
        types[each.column] = "string"
    # The gate itself finds what the strictest draft gets wrong.
    trial = check(Product(id, source, contract=Contract(types, key=key)))
    broken = {name for name, verdict in trial.checks.items() if verdict.blocks}
    if not trial.checks or any(not name.startswith(("not_null:", "unique_key")) for name in broken):
        trial.raise_for_status()
    filled = [name for name in types if f"not_null:{name}" not in broken]
    if ("unique_key" in broken and not is_by_file) or not set(key) <= set(filled):
        key = []
    needed = {*key, *(part.column for part in dividers)}
    columns = {name: Column(kind, required=name in needed) for name, kind in types.items()}
    rules, evidence = _rules(rows.rows, len(_slices(files)) if files else 0)
    product = _plainest(Product(id, source, contract=Contract(columns, key=key, version="1.0"), rules=rules), given)
    if files and dividers:
        product = _by_slice(product, files, period, each)
    assert trial.findings
    return Draft(product, trial.findings.read, [*notes, *_doubts(rows)], evidence)


def _rules(rows: int, periods: int) -> tuple[dict[str, AnyRule], dict[str, str]]:
    """Return the rules that warn, and the evidence for each."""
    rules: dict[str, AnyRule] = {"usual": History()}
    evidence = {"usual": f"From the {FEWEST + 1}th delivery on. `dataraft backtest` shows whether it could be `block`."}
    usual = rows // max(periods, 1)
    if usual >= 20:
        rules["enough_rows"] = Rule(f"count(*) >= {usual // 5}", "warn")
        evidence["enough_rows"] = f"A fifth of the {usual:,} rows that a delivery had."
    return rules, evidence


def _slices(files: FileSet) -> list[Slice]:
    """Return those that have a file."""
    if not files.senders:
        return [Slice(day) for day in files.days]
    if not files.dated:
        return [Slice(value=sender) for sender in files.senders]
    return [Slice(day, sender) for sender, days in files.senders.items() for day in days]


def _own_source(source: Any, files: FileSet, each: Each | None) -> Any:
    """Return the source that reads the file of one slice."""
    if each and files.own_path:
        return source.replace(path=files.own_path.replace(SENDER, each.mark), allow_repeats=False)
    assert files.dated
    return source.replace(path=files.dated.template, allow_repeats=False)


def _checks(product: Product, files: FileSet) -> Iterator[Result]:
    return (check(product, business_date=day, partition=value) for day, value in _slices(files))


def _unused(name: str, rows: Delivery) -> str:
    while name.casefold() in map(str.casefold, rows.schema.names):
        name += "_"
    return name


def _each_of(id: str, source: Any, files: FileSet, rows: Delivery) -> Each:
    """Return the senders, by the first column whose values are the names of their folders, or else a new one."""
    for name in (field.name for field in rows.schema if field.type == pa.string() or pa.types.is_integer(field.type)):
        found = {str(value) for batch in rows.tables([name]) for value in batch[name].unique().to_pylist()}
        if found == set(files.senders) and not re.search(r"[{}]|^business_date$", name):
            each = Each(name)
            if all(run.ok for run in _checks(Product(id, _own_source(source, files, each), partition_by=each), files)):
                return each
    return Each(_unused("sender", rows))


def _period_of(id: str, source: Any, files: FileSet, rows: Delivery, each: Each | None) -> Period:
    """Return the periods of dated files, by the first column whose dates are those of the files, or else a new one."""
    assert files.dated
    kind = Monthly if files.dated.period.unit == "month" else Daily
    for name in (field.name for field in rows.schema if field.type == pa.date32()):
        period = kind(name, start=files.days[0])
        found = {day for batch in rows.tables([name]) for day in batch[name].unique().to_pylist()}
        if None not in found and set(files.days) == set(map(period.containing, found)):
            dated = Product(id, _own_source(source, files, each), partition_by=[period, each] if each else period)
            if all(run.ok for run in _checks(dated, files)):
                return period
    return kind(_unused("business_date", rows), start=files.days[0])


def _by_slice(product: Product, files: FileSet, period: Period | None, each: Each | None) -> Product:
    """Return the product with a file for each slice. Rows with no date or sender of their own get their file's."""
    assert product.contract
    source, contract, transform = _own_source(product.source, files, each), product.contract, product.transform
    added: dict[str, Column] = {}
    if period and period.column not in contract.columns:
        added[period.column], transform = Column("date"), (f"SELECT $business_date AS {period.column}, * FROM input",)
    if each and each.column not in contract.columns:
        added[each.column] = Column("string")
    key = (*added, *contract.key) if contract.key else ()
    contract = contract.replace(columns={**added, **contract.columns}, key=key)
    partition_by = [part for part in (period, each) if part]
    product = product.replace(source=source, transform=transform, contract=contract, partition_by=partition_by)
    if added and key and any(run.checks["unique_key"].blocks for run in _checks(product, files)):
        return product.replace(contract=contract.replace(key=()))
    return product


def _plainest(product: Product, given: Collection[str]) -> Product:
    """Leave out a header on line 1 and its delimiter. The contract finds them, also in a file saved otherwise."""
    source = product.source
    if not isinstance(source, TabularFile) or source.header != 1 or source.columns or len(product.columns) < 2:
        return product
    needless = {"header", "delimiter"} & source.describe().keys() - set(given)
    plainer = product.replace(source=source.replace(**dict.fromkeys(needless)))
    return plainer if check(plainer).ok else product


def _with_markers(id: str, source: TextFile, rows: Delivery) -> tuple[TextFile, Delivery, tuple[str, ...]]:
    """Read the file again with markers such as `NA` as nulls, if that is safe.

    `NA` among numbers or dates is a missing value. Among text it may be a value, so there the user decides.
    """
    if not (marked := _markers_by_column(rows)):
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
