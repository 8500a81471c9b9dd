"""Finding rows by the values of some columns, which are known as text or only by their keyed hashes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.pieces import NO_POSITIONS, Mask, Positions, as_mask
from dataraft_core.delivery.sql import fetch

Columns = tuple[str, ...]
_BETWEEN = "\x1f"


def texts_of(rows: pa.Table, columns: Sequence[str]) -> pa.ChunkedArray:
    """Return each row's values as one text, or null if one is null. A number is the same in any of its types."""
    texts = [rows[name].cast(pa.string()) for name in columns]
    return texts[0] if len(texts) == 1 else pc.binary_join_element_wise(*texts, _BETWEEN)


def joined_text(values: Iterable[str]) -> str:
    return _BETWEEN.join(values)


def hashed(key: str, texts: pa.ChunkedArray | pa.Array) -> pa.ChunkedArray:
    return fetch("SELECT sha256(? || spelled) FROM t", {"t": pa.table({"spelled": texts})}, [key]).column(0)


@dataclass(frozen=True)
class Matcher:
    """A row matches if its values in any one of the sets of columns are among those wanted there."""

    wanted: Mapping[Columns, Mapping[str, str]] = field(default_factory=dict)
    """For each set of columns, the text of each wanted value, with a name for whose it is."""
    key: str | None = None
    """With one, the wanted values are hashes under it."""

    def __bool__(self) -> bool:
        return any(self.wanted.values())

    def under(self, key: str) -> "Matcher":
        """Return the matcher that has only hashes of these values, and of whose they are."""

        def hash_all(texts: Iterable[str]) -> list[str]:
            return hashed(key, pa.array(list(texts), pa.string())).to_pylist()

        pairs = {columns: (hash_all(found), hash_all(found.values())) for columns, found in self.wanted.items()}
        return Matcher({columns: dict(zip(*pair, strict=True)) for columns, pair in pairs.items()}, key)

    def usable(self, schema: pa.Schema) -> list[Columns]:
        """Return the sets of columns that a table has."""
        plain = {column.name for column in schema if not pa.types.is_nested(column.type)}
        return [columns for columns, found in self.wanted.items() if found and plain.issuperset(columns)]

    def columns(self, schema: pa.Schema) -> list[str]:
        return list(dict.fromkeys(name for columns in self.usable(schema) for name in columns))

    def mask(self, rows: pa.Table) -> Mask:
        found = np.zeros(rows.num_rows, bool)
        for columns, texts in self._texts(rows):
            found |= as_mask(pc.is_in(texts, self._sets[columns]))
        return found

    def owners(self, rows: pa.Table) -> list[str]:
        """Return whose each of some matching rows is."""
        found = [""] * rows.num_rows
        for columns, texts in self._texts(rows):
            found = [
                known or self.wanted[columns].get(text, "")
                for known, text in zip(found, texts.to_pylist(), strict=True)
            ]
        return found

    def positions(self, rows: Delivery) -> Positions:
        if not (columns := self.columns(rows.schema)):
            return NO_POSITIONS
        found = rows.map(lambda start, table: np.flatnonzero(self.mask(table)) + start, columns)
        return np.concatenate([NO_POSITIONS, *found])

    def _texts(self, rows: pa.Table) -> Iterator[tuple[Columns, pa.ChunkedArray]]:
        for columns in self.usable(rows.schema):
            texts = texts_of(rows, columns)
            yield columns, hashed(self.key, texts) if self.key else texts

    @cached_property
    def _sets(self) -> dict[Columns, pa.Array]:
        return {columns: pa.array(list(found), pa.string()) for columns, found in self.wanted.items()}
