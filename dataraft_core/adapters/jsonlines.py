"""Files of one JSON object a line, as a source and as a target."""

import io
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as pajson

from dataraft_core.adapters.file import compression_of
from dataraft_core.adapters.json_text import json_objects, json_value, refuse_unspellable
from dataraft_core.adapters.textual import Batch, Expected, TextFile, empty_batch, empty_rows
from dataraft_core.definition.frozen import definition
from dataraft_core.definition.protocols import Context
from dataraft_core.delivery.delivery import Delivery, Flaw
from dataraft_core.delivery.parallel import in_parallel
from dataraft_core.errors import SourceError
from dataraft_core.storage.blob import Blob

BLOCK_CHARACTERS = 4 << 20
MOST_KEYS = 2_000
_SAMPLE = 1 << 14
_EXTREME = r":\s*-?[\d.]+[eE][+-]?\d{3}|[\d.]{90}"
"""A number that a float might hold as zero, or that is too long to be read as text."""


class _BadLineError(Exception):
    """The line is JSON, but not a row."""


@definition
class JsonLines(TextFile):
    """Files of one JSON object a line, as a source or a target. A key that a line lacks is null.

    Numbers keep their digits until the gate types them.

    Args:
        path: A file or, for a source, also a folder or a glob. `{business_date}` in it is filled in. An ending of
            `.gz`, `.bz2`, `.zst` or `.lz4` means compression.
        storage_options: Settings for an object store.
        null: Strings that mark a missing value.
        types: Types of columns that no contract covers. Lists and objects that neither declares stay JSON text.
        decimal: `"."` or `","`, for numbers in strings. The other mark then separates thousands.
        date_format: A `strptime` format with a year, a month and a day. ISO dates are still read.

    Raises:
        DefinitionError: An option is invalid.
    """

    suffixes: ClassVar = (".jsonl", ".ndjson")
    sparse: ClassVar = True

    def batches(self, blob: Blob, expected: Expected) -> Iterator[Batch]:
        """Yield a file's rows as string columns, one for each key."""
        keys: dict[str, None] = {}
        with self._opened(blob, "utf-8", "JSON lines must be saved as UTF-8.") as stream:
            text, line = io.TextIOWrapper(stream, "utf-8-sig"), 1
            blocks = iter(lambda: text.read(BLOCK_CHARACTERS) + text.readline(), "")
            for block, table in in_parallel(lambda block: (block, self._at_once(block, expected)), blocks):
                if table is not None:
                    keys |= dict.fromkeys(table.column_names)
                    yield Batch(blob.label, table, range(line, line + table.num_rows))
                    line += table.num_rows
                    continue
                rows, numbers, flaws = _parse(block, line, blob.label)
                keys |= dict.fromkeys(itertools.chain.from_iterable(rows))
                if len(keys) > MOST_KEYS:
                    raise SourceError(f"{blob.label} has over {MOST_KEYS:,} different keys. Each would be a column.")
                cells = [[row.get(key) for row in rows] for key in keys]
                table, strings = self._text_table(list(keys), cells, json_value, expected)
                yield Batch(blob.label, table, np.array(numbers, np.int64), flaws, strings)
                line += block.count("\n")
        if not keys:
            yield empty_batch(blob.label, expected)

    def refuse_unfit(self, delivery: Delivery, context: Context) -> None:
        """Raise `UnfitError` for bytes that are not text, and for dates that `date_format` would change."""
        refuse_unspellable(delivery, self.date_format)

    def encode(self, delivery: Delivery, path: Path) -> None:
        """Write the rows to a local file. Raises `UnfitError` as `refuse_unfit` does."""
        with pa.output_stream(str(path), compression=compression_of(self.path)) as file:
            for text in delivery.map(lambda _, table: json_objects(table, self.date_format)):
                file.write(text)

    def _at_once(self, text: str, expected: Expected) -> pa.Table | None:
        """Read whole lines with Arrow, which is far faster. Returns None unless it is sure to read them exactly."""
        sample, _, _ = _parse(text[:_SAMPLE], 0, "")
        keys = dict.fromkeys(itertools.chain.from_iterable(sample))
        if not keys or not keys.keys() <= expected.keys() or self.decimal == ",":
            return None
        data, schema = text.encode(), pa.schema([(key, _json_type(expected[key])) for key in keys])
        try:
            table = pajson.read_json(
                pa.BufferReader(data),
                pajson.ReadOptions(use_threads=False, block_size=len(data) + 1),
                pajson.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
            )
            table.validate(full=True)
        except pa.ArrowInvalid:
            return None
        if not _is_one_a_line(data, table.num_rows) or not _has_exact_floats(table, data):
            return None
        table = pa.table([self._nulled(values).cast(pa.string()) for values in table.columns], names=list(keys))
        return None if empty_rows(table).any() else table


def _json_type(declared: pa.DataType) -> pa.DataType:
    if pa.types.is_integer(declared):
        return pa.int64()
    if pa.types.is_floating(declared):
        return pa.float64()
    return declared if declared == pa.bool_() else pa.string()


def _is_one_a_line(data: bytes, objects: int) -> bool:
    """Whether each line holds one object. Arrow also takes two on a line, and one over two lines."""
    codes = np.frombuffer(data, np.uint8)
    breaks = np.flatnonzero(codes[:-1] == ord("\n"))
    between = (codes[breaks - 1] == ord("}")) & (codes[breaks + 1] == ord("{"))
    return data.startswith(b"{") and len(breaks) + 1 == objects and bool(between.all())


def _has_exact_floats(table: pa.Table, data: bytes) -> bool:
    """Whether no number of a float column can have lost whole digits, or is extreme in another way."""
    sizes = [pc.abs(values) for values in table.columns if values.type == pa.float64()]
    small = all(pc.all(pc.less(values, 2.0**53), min_count=0).as_py() for values in sizes)
    return not sizes or (small and not pc.match_substring_regex(data, _EXTREME).as_py())


def _parse(text: str, first_line: int, place: str) -> tuple[list[dict[str, Any]], list[int], list[Flaw]]:
    """Parse line by line. Returns the rows, the line of each, and the lines that are not rows."""
    rows, numbers, flaws = [], [], []
    for number, line in enumerate(map(str.strip, text.split("\n")), first_line):
        if not line:
            continue
        try:
            rows.append(_row(line))
            numbers.append(number)
        except _BadLineError as error:
            flaws.append(Flaw(place, number, str(error), line))
        except (ValueError, RecursionError):
            flaws.append(Flaw(place, number, "is not one whole JSON object", line))
    return rows, numbers, flaws


def _row(line: str) -> dict[str, Any]:
    row, end = _decode(line)
    if end < len(line) or type(row) is not dict:
        raise ValueError
    if not row or "" in row:
        raise _BadLineError("has no keys, or a key with no name")
    if "\\ud" in line or "\\uD" in line:
        # Half of a surrogate pair is valid JSON, but is not text.
        json_value(row).encode()
    return row


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise _BadLineError("has the same key twice")
    return found


# Numbers come as the bytes that spell them, which keeps every digit and tells them from strings.
_decode = json.JSONDecoder(
    parse_int=str.encode, parse_float=str.encode, parse_constant=str.encode, object_pairs_hook=_object
).raw_decode
