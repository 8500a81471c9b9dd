"""What both JSON formats share: objects as rows, with every digit of their numbers."""

import itertools
import json
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from dataraft_core.adapters.batch import Batch, Expected, empty_rows
from dataraft_core.adapters.json_arrow import read_objects, schema_for
from dataraft_core.adapters.textual import TextFile
from dataraft_core.definition.frozen import definition
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.types import is_number
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.json_text import json_value, refuse_unspellable
from dataraft_core.delivery.records import DEEPEST, MOST_KEYS, is_too_deep
from dataraft_core.errors import SourceError

TOO_DEEP = f"has lists or objects that are nested more than {DEEPEST} deep"


class BadRowError(Exception):
    """The text is JSON, but not a row."""


@definition
class JsonFile(TextFile):
    """A file of JSON objects. A key that one of them lacks is null."""

    sparse: ClassVar = True

    def refuse_unfit(self, delivery: Delivery, context: Context) -> None:
        """Raise `UnfitError` for bytes that are not text, and for dates that `date_format` would change."""
        refuse_unspellable(delivery, self.notation_of().date_format)

    def _batch_at_once(
        self, place: str, data: bytes, sample: Sequence[dict[str, Any]], expected: Expected
    ) -> Batch | None:
        """Make a batch of objects, with lines counted from 0. None unless Arrow can read them.

        Unlike `_rows_batch`, it may spell a whole number with a point, so all numbers but integers count as such.
        """
        schema = schema_for(sample, expected)
        if schema is None or "," in (self.notation_of(key).decimal for key in schema.names):
            return None
        if (table := read_objects(data, schema)) is None:
            return None
        table = pa.table([self._nulled(values).cast(pa.string()) for values in table.columns], names=schema.names)
        if empty_rows(table).any():
            return None
        filled = [field for field in schema if table[field.name].null_count < table.num_rows]
        numbers = [field.name for field in filled if is_number(field.type) and not pa.types.is_integer(field.type)]
        texts = [field.name for field in filled if field.type == pa.string()]
        return Batch(place, table, range(table.num_rows), numbers=numbers, texts=texts)

    def _rows_batch(
        self, place: str, rows: Sequence[dict[str, Any]], lines: list[int], keys: dict[str, None], expected: Expected
    ) -> Batch:
        """Make a batch of objects. `keys` holds those that the file has had so far, and gains the new ones."""
        keys |= dict.fromkeys(itertools.chain.from_iterable(rows))
        if len(keys) > MOST_KEYS:
            raise SourceError(f"{place} has over {MOST_KEYS:,} different keys. Each would be a column.")
        columns = ((key, [row.get(key) for row in rows]) for key in keys)
        return self._cells_batch(place, columns, np.array(lines, np.int64), lambda cell, _: json_value(cell), expected)


def decode_row(text: str, start: int = 0) -> tuple[dict[str, Any], int]:
    """Return the object at a position, and where it ends. Raises `ValueError` or `BadRowError` unless it is a row."""
    try:
        row, end = _decode(text, start)
    except RecursionError:
        raise BadRowError(TOO_DEEP) from None
    if type(row) is not dict:
        raise ValueError
    if end - start > 2 * DEEPEST and _openings(text, start, end) > DEEPEST and is_too_deep(row.values()):
        raise BadRowError(TOO_DEEP)
    if not row or "" in row:
        raise BadRowError("has no keys, or a key with no name")
    if text.find("\\ud", start, end) >= 0 or text.find("\\uD", start, end) >= 0:
        # Half of a surrogate pair is valid JSON, but is not text.
        json_value(row).encode()
    return row, end


def _openings(text: str, start: int, end: int) -> int:
    return text.count("[", start, end) + text.count("{", start, end)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise BadRowError("has the same key twice")
    return found


# Numbers come as the bytes that spell them, which keeps every digit and tells them from strings.
_decode = json.JSONDecoder(
    parse_int=str.encode, parse_float=str.encode, parse_constant=str.encode, object_pairs_hook=_object
).raw_decode
