"""What the formats of untyped text share: their options, and reading their files as one delivery."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, field
from typing import Annotated, Any, ClassVar, Literal

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BeforeValidator

from dataraft_core.adapters.batch import Batch, Expected, Lines, numbered_name
from dataraft_core.adapters.compression import decompressed
from dataraft_core.adapters.file import File
from dataraft_core.adapters.footer import rows_in_footer
from dataraft_core.adapters.joined import Joined
from dataraft_core.definition.contract import TypeName
from dataraft_core.definition.frozen import Frozen, FrozenDict, Text, definition, one_or_many
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.types import is_number
from dataraft_core.delivery.delivery import Delivery, Flaw
from dataraft_core.delivery.spelling import Notation, is_date_format
from dataraft_core.delivery.text import matches, text_bytes
from dataraft_core.errors import SourceError, choices
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.scratch import Scratch

_NUMBER_OR_BOOL = r"(?i)true|false|nan|-?inf(inity)?|-?\d+([.,]\d+)?(e[+-]?\d+)?"


Mark = Literal[".", ","]


@definition
class TextFile(File):
    """A file whose cells are read as text. The gate types them exactly: by the contract, `types`, or inference."""

    _: KW_ONLY
    null: Annotated[tuple[str, ...], BeforeValidator(one_or_many)] = ()
    """Markers of a missing value, besides an empty cell."""
    types: Annotated[Mapping[str, TypeName], Frozen] = field(default_factory=FrozenDict)
    decimal: Mark | Annotated[Mapping[str, Mark], Frozen] | None = None
    date_format: Text | Annotated[Mapping[str, Text], Frozen] | None = None
    """A `strptime` format, such as `%d/%m/%Y`. Like `decimal`, it may be given by column."""

    read_once: ClassVar = True
    sparse: ClassVar[bool] = False
    """Whether a record may leave out columns, which are then null."""

    def problems(self) -> Iterator[str]:
        """Yield the mistakes in the options."""
        yield from super().problems()
        formats = self.date_format.values() if isinstance(self.date_format, Mapping) else [self.date_format]
        if not all(map(is_date_format, filter(None, formats))):
            yield "date_format must give the year, the month and the day, as '%d/%m/%Y' does, and a zone only as %z."

    def port_problems(self, context: Context) -> Iterator[str]:
        yield from super().port_problems(context)
        if isinstance(self.decimal, Mapping) or isinstance(self.date_format, Mapping):
            yield "A port takes one decimal and one date_format for all of its columns."

    def as_written(self) -> "TextFile":
        """Return the source that reads back what it wrote as a port. Nothing of that is in doubt."""
        return self.replace(decimal=self.decimal or ".")

    def notation_of(self, column: str | None = None) -> Notation:
        """Return what is declared for a column or, with none, for those that no option names."""
        decimal, date_format = self.decimal, self.date_format
        return Notation(
            decimal.get(column or "") if isinstance(decimal, Mapping) else decimal,
            date_format.get(column or "") if isinstance(date_format, Mapping) else date_format,
        )

    def batches(self, blob: Blob, expected: Expected) -> Iterator[Batch]:
        """Yield a file's rows in at least one batch. A column may have an empty name."""
        raise NotImplementedError

    def decode(self, blobs: tuple[Blob, ...], context: Context, scratch: Scratch) -> Delivery:
        """Read files as one delivery of string columns.

        Args:
            blobs: The files, in order.
            context: The run, whose contract names the columns to look for.
            scratch: Takes the rows that do not fit in memory.

        Returns:
            The rows. Their origin tells the line of each, and the records that could not become rows.

        Raises:
            SourceError: A file is unreadable, has other columns than the first, or lacks one that `types` names.
        """
        expected = Expected(self.types, context.contract, context.each.column if context.each else None)
        joined = Joined(expected, self.sparse, self.notation_of)
        for blob in blobs:
            rows, flaws = joined.add_file(self.batches(blob, expected), scratch)
            joined.flaws += self.end_flaws(rows, flaws, expected)
            if not context.footer_is_checked:
                joined.flaws += rows_in_footer(rows)
        # Whether a contract's column may be absent is for the gate to say.
        known = {*joined.names, *(context.contract.columns if context.contract else ())}
        for option in ("types", "decimal", "date_format"):
            named = getattr(self, option)
            if isinstance(named, Mapping) and joined.names and (unknown := named.keys() - known):
                raise SourceError(f"{option}= names {choices(sorted(unknown))}, which {blobs[0].label} does not have.")
        return joined.delivery(blobs, {name: kind for name, kind in self.types.items() if name in joined.names})

    def end_flaws(self, rows: Delivery, flaws: Sequence[Flaw], expected: Expected) -> Sequence[Flaw]:
        """Return a file's flaws, given all of its rows, with those that only its end shows."""
        return flaws

    def peek(self, blob: Blob) -> tuple[list[str], bool]:
        """Return the names of a file's columns, and whether it has any row."""
        for batch in self.as_written().batches(blob, Expected()):
            if batch.table.num_rows:
                break
        return batch.table.column_names, batch.table.num_rows > 0

    @property
    def _null_marker(self) -> str:
        """What is written for a null."""
        return self.null[0] if self.null else ""

    @contextlib.contextmanager
    def _opened(self, blob: Blob, encoding: str, remedy: str) -> Iterator[pa.NativeFile]:
        """Open the file as a stream of UTF-8. A `UnicodeError` in the `with` body becomes a `SourceError`."""
        try:
            with blob.open() as file, decompressed(file, blob.label) as stream:
                yield pa.transcoding_input_stream(stream, encoding, "utf-8")
        except UnicodeError:
            # The exception holds the file's bytes, so it is not kept as the cause.
            raise SourceError(f"{blob.label} is not {encoding} text. {remedy}") from None

    def _nulled(self, values: pa.Array) -> pa.Array:
        """Make null the strings that are markers of a missing value."""
        if not self.null or values.type != pa.string():
            return values
        return pc.if_else(pc.is_in(values, pa.array(self.null, pa.string())), None, values)

    def _cells_batch(
        self,
        place: str,
        columns: Iterable[tuple[str, Sequence[Any]]],
        lines: Lines,
        spell: Callable[[Any, str], str],
        expected: Expected,
    ) -> Batch:
        """Make a batch of named columns whose cells have types of their own. Those that are not text are spelled."""
        names, arrays, strings, numbers, texts = [], [], [], [], []
        for number, (name, cells) in enumerate(columns, 1):
            kinds, key = set(map(type, cells)) - {type(None)}, name or numbered_name(number)
            text = pa.nulls(len(cells), pa.string())
            if str in kinds:
                text = self._nulled(pa.array([cell if type(cell) is str else None for cell in cells], pa.string()))
                if text.null_count < len(text):
                    texts.append(key)
                if pc.any(matches(text, _NUMBER_OR_BOOL)).as_py():
                    strings.append(key)
            if kinds - {str}:
                spelled = pa.array(
                    [None if c is None or type(c) is str else spell(c, name) for c in cells], pa.string()
                )
                if self.notation_of(name).decimal == "," and (name not in expected or is_number(expected[name])):
                    spelled = pc.replace_substring_regex(spelled, r"^(-?\d+)\.", r"\1,")
                elif (text_bytes(spelled) == ord(".")).any():
                    numbers.append(key)
                text = pc.coalesce(text, spelled)
            names.append(name)
            arrays.append(text)
        return Batch(place, pa.table(arrays, names=names), lines, strings=strings, numbers=numbers, texts=texts)
