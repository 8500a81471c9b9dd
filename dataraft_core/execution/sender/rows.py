"""The sender's own lines and text: for the examples of a problem, the list of all its rows, and the marked table."""

import functools
import heapq
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv

from dataraft_core.definition.types import has_usual_text
from dataraft_core.delivery.delivery import Delivery, Origin
from dataraft_core.delivery.formulas import escaped
from dataraft_core.delivery.json_text import as_text
from dataraft_core.delivery.matching import Matcher, texts_of
from dataraft_core.delivery.pieces import Positions, plain_array
from dataraft_core.delivery.usual_text import usual_text
from dataraft_core.display.sender_report import EXAMPLES, Example, SenderTable, TableRow
from dataraft_core.display.workbook import LONGEST_TEXT
from dataraft_core.errors import UnfitError
from dataraft_core.execution.sender.causes import Cause, Causes
from dataraft_core.gate.inference import inferred_types

MOST_CELLS = 1_000_000
"""A larger table is not copied into a workbook."""
_BATCH_ROWS = 1 << 18
_SHOWN = 300
_MOST_TWINS = 10_000
_LISTED = pa.schema({"problem": pa.string(), "file": pa.string(), "line": pa.int64(), "found": pa.string()})


def file_title(place: str, origin: Origin) -> str:
    """Return a file's name, with its sheet if it has one, and without the folders that all of the files share."""
    labels = [blob.label for blob in origin.blobs[:1] + origin.blobs[-1:]]
    shared = place.rpartition("/")[0]
    while shared and not all(label.startswith(f"{shared}/") for label in labels):
        shared = shared.rpartition("/")[0]
    return place.removeprefix(f"{shared}/") if shared else place.rpartition("/")[2]


class SenderRows:
    def __init__(self, causes: Causes) -> None:
        assert causes.findings
        self._causes, self._read = causes, causes.findings.read

    def examples(self, cause: Cause) -> list[Example]:
        rows = next(self._listed(cause, EXAMPLES), _LISTED.empty_table()).to_pylist()
        twins = self._twins(cause) if cause.key.startswith(("unique:", "unique_key")) else []
        pairs = zip(rows, twins or [""] * len(rows), strict=True)
        return [Example(row["file"], row["line"], _shortened(row["found"]) + twin) for row, twin in pairs]

    def _twins(self, cause: Cause) -> list[str]:
        """Say, for each of the first rows that repeat a value, where else that is."""
        assert self._causes.findings
        typed, shown, columns = self._causes.findings.typed, cause.positions[:EXAMPLES], tuple(cause.columns)
        if any(pa.types.is_nested(kind) or pa.types.is_binary(kind) for kind in typed.select(columns).schema.types):
            return []
        texts = texts_of(typed.take(shown, list(columns)), columns).to_pylist()
        alike = Matcher({columns: dict.fromkeys(filter(None, texts), "")}).positions(typed)[:_MOST_TWINS]
        theirs = texts_of(typed.take(alike, list(columns)), columns).to_pylist()
        found = list(zip(alike.tolist(), theirs, *self._locate(alike), strict=True))
        word, said = "line" if self._read.origin.delimiter else "row", []
        for position, text, own in zip(shown.tolist(), texts, self._locate(shown)[0], strict=True):
            others = ((file, line) for at, other, file, line in found if other == text and at != position)
            file, line = next(others, (own, None))
            said.append("" if line is None else f" (also in {word} {line}{'' if file == own else f' of {file}'})")
        return said

    def write_list(self, causes: Sequence[Cause], path: Path) -> None:
        """Write a CSV file with a line for each row of each cause."""
        with path.open("wb") as file:
            # With this mark, Excel takes the file for UTF-8.
            file.write(b"\xef\xbb\xbf")
            with pacsv.CSVWriter(file, _LISTED) as writer:
                for table in (table for cause in causes for table in self._listed(cause)):
                    columns = [escaped(values) if values.type == pa.string() else values for values in table.columns]
                    writer.write_table(pa.table(columns, schema=_LISTED))

    def table(self, causes: Sequence[Cause]) -> SenderTable | None:
        """Return the whole table with its marks, or None if a workbook could not hold all of it as it is."""
        read, flaws = self._read, self._read.origin.flaws
        missing = [c.columns[0] for c in causes if c.must_fix and c.key.startswith("schema:missing:")]
        names = [*read.schema.names, *missing]
        if not read.schema.names or (read.rows + len(flaws)) * len(names) > MOST_CELLS or len(names) > 16_000:
            return None
        if not all(flaw.is_row and len(flaw.text) <= LONGEST_TEXT for flaw in flaws):
            return None
        try:
            columns = [_exact_text(plain_array(values)) for values in read.collect().columns]
        except UnfitError:
            return None
        if any((pc.max(pc.utf8_length(values)).as_py() or 0) > LONGEST_TEXT for values in columns):
            return None
        if not self._comes_back_the_same(dict(zip(read.schema.names, columns, strict=False))):
            return None

        marks = defaultdict[int, tuple[dict[int, str], dict[int, str]]](lambda: ({}, {}))
        for cause in causes:
            positions = [-1] if cause.key.startswith("schema:") else cause.positions.tolist()
            numbers = [names.index(name) for name in cause.columns if name in names]
            for position, number in ((position, number) for position in positions for number in numbers):
                remarks = marks[position][0 if cause.must_fix else 1]
                remarks[number] = f"{remarks.get(number, '')}{cause.sentence}. {cause.advice}\n"

        def rows() -> Iterator[TableRow]:
            files, lines = self._locate(np.arange(read.rows))
            cells = zip(*(values.to_pylist() for values in columns), strict=True)
            own = [
                TableRow(*row, *marks.get(n, ({}, {}))) for n, row in enumerate(zip(files, lines, cells, strict=True))
            ]
            move = "Put its values into the columns on the left, and empty this cell."
            beside = [
                TableRow(
                    file_title(f.file, read.origin),
                    f.line,
                    [*[None] * len(names), f.text],
                    {len(names): f"This line {f.reason}. {move}"},
                )
                for f in flaws
            ]
            return heapq.merge(own, beside, key=lambda row: (row.file, row.line))

        header = TableRow("", 0, list(map(self._causes.header, names)), *marks.get(-1, ({}, {})))
        return SenderTable(header, rows, read.origin.delimiter == ";")

    def _comes_back_the_same(self, texts: Mapping[str, pa.Array]) -> bool:
        """Return whether a sheet of this text, if it is delivered, gives the same rows, values and types."""
        origin, columns = self._read.origin, list(texts.values())
        if any(pc.any(pc.equal(values, "")).as_py() for values in columns):
            return False
        if pc.any(functools.reduce(pc.and_, (values.is_null() for values in columns))).as_py():
            return False
        # Once they are text, a format's own numbers could not be told from those with a decimal comma.
        mixed = [values for name, values in texts.items() if origin.notation_of(name).mixed]
        if any(pc.any(pc.match_substring(values, ",")).as_py() for values in mixed):
            return False
        undeclared = [name for name in texts if name not in self._causes.product.columns]
        if not origin.notation:
            return not undeclared
        strings = [name for name in undeclared if origin.types.get(name) == "string"]
        return not (strings and inferred_types(self._read, strings))

    def _listed(self, cause: Cause, limit: int | None = None) -> Iterator[pa.Table]:
        if flaws := cause.flaws[:limit]:
            rows = [(cause.sentence, file_title(f.file, self._read.origin), f.line, f.text) for f in flaws]
            yield pa.table(list(zip(*rows, strict=True)), schema=_LISTED)
        positions = cause.positions[:limit]
        for start in range(0, len(positions), _BATCH_ROWS):
            some = positions[start : start + _BATCH_ROWS]
            found = _found(self._read, some, {name: self._causes.header(name) for name in cause.columns})
            yield pa.table([pa.repeat(cause.sentence, len(some)), *self._locate(some), found], schema=_LISTED)

    def _locate(self, positions: Positions) -> tuple[list[str], Sequence[int]]:
        if not self._read.origin.locate:
            return [""] * len(positions), (positions + 1).tolist()
        places, lines = self._read.origin.locate(positions)
        titles = {place: file_title(place, self._read.origin) for place in set(places)}
        return [titles[place] for place in places], lines


def _found(read: Delivery, positions: Positions, headers: dict[str, str]) -> pa.Array:
    """Return the text of some rows in the columns that a problem is about. Several have their names before them."""
    names = [name for name in headers if name in read.schema.names]
    if not names:
        return pa.repeat("", len(positions))
    parts = []
    for name, values in zip(names, read.take(positions, names).columns, strict=True):
        try:
            text = _exact_text(plain_array(values)).fill_null("(empty)")
            text = pc.replace_substring_regex(text, "^[ \xa0\t]", "(a space)")
            text = pc.replace_substring_regex(text, "[ \xa0\t]$", "(a space)")
        except UnfitError:
            text = pa.repeat("(not text)", len(positions))
        parts.append(pc.binary_join_element_wise(f"{headers[name]}: ", text, "") if len(names) > 1 else text)
    return pc.binary_join_element_wise(*parts, ", ")


def _exact_text(values: pa.Array) -> pa.Array:
    return usual_text(values) if has_usual_text(values.type) else as_text(values)


def _shortened(text: str) -> str:
    text = re.sub(r"[\x00-\x08\x0b-\x1f]", "\ufffd", text[: _SHOWN + 1])
    # Such a mark cannot be seen, and may turn the text around it.
    text = "".join(f"(hidden mark U+{ord(each):04X})" if unicodedata.category(each) == "Cf" else each for each in text)
    return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}…"
