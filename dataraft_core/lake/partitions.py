"""How a table's files are divided into partitions. The log has each as text, and users know it by a typed name."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import pyarrow as pa

from dataraft_core.definition.dates import as_business_date, file_name
from dataraft_core.definition.period import Period
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.slice import Slice
from dataraft_core.lake.snapshot import Key


@dataclass(frozen=True)
class Layout:
    column: str
    arrow: pa.DataType
    """The type of `column`."""
    period: Period | None = None
    beside: str | None = None
    """The column of an `Each` that stands beside the period."""

    @classmethod
    def of(cls, schema: pa.Schema, context: Context) -> "Layout | None":
        """Return the layout that a delivery needs, or None if it has no partitions."""
        if not context.partition_by:
            return None
        return cls(
            context.partition_by,
            schema.field(context.partition_by).type,
            context.period,
            *context.partition_columns[1:],
        )

    @property
    def delta_columns(self) -> list[str]:
        """The columns by which Delta partitions the table.

        It can do so only where a partition is one value. Other periods are in the names of the files, so that the table
        needs no column that is not the product's.
        """
        own = [] if self.period and not self.period.is_one_value(self.arrow) else [self.column]
        return [*own, self.beside] if self.beside else own

    def in_log(self, name: Any) -> tuple[dict[str, str], date | None]:
        """Return a partition's values for Delta's log, and the period that its files' names must hold."""
        first, second = self.key_of(name)
        texts = {self.column: first, str(self.beside): str(second)}
        values = {column: texts[column] for column in self.delta_columns}
        return values, None if self.column in values else as_business_date(first)

    def key_of(self, name: Any) -> Key:
        return (_text(name[0]), name[1]) if self.beside else (_text(name), None)

    def names_of(self, keys: Iterable[Key]) -> list[Any]:
        """Return what users call some partitions."""
        keys = list(keys)
        if not self.period:
            return pa.array([text for text, _ in keys], pa.string()).cast(self.arrow).to_pylist()
        starts = {text: as_business_date(text) for text in {text for text, _ in keys}}
        return [Slice(starts[text], value) if self.beside else starts[text] for text, value in keys]

    def asked_for(self, names: Sequence[Any]) -> list[tuple[str | None, str | None]]:
        """Return the keys of partitions as a user names them. In two dimensions, None stands for all of one.

        Raises:
            DefinitionError: One is no period.
            pyarrow.ArrowException: One is not of the column's type.
        """
        if not self.period:
            return [(_text(value), None) for value in pa.array(names).cast(self.arrow).to_pylist()]
        pairs = (name if self.beside and isinstance(name, tuple | list) else (name, None) for name in names)
        return [(None if day is None else file_name(self.period.named(day)), value) for day, value in pairs]


def _text(value: Any) -> str:
    if isinstance(value, date):
        return file_name(value)
    return str(value).lower() if isinstance(value, bool) else str(value)
