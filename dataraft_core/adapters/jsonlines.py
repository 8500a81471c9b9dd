"""Files of one JSON object a line, as a source and as a target."""

import io
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from dataraft_core.adapters.batch import Batch, Expected, empty_batch
from dataraft_core.adapters.compression import compression_of
from dataraft_core.adapters.json_rows import BadRowError, JsonFile, decode_row
from dataraft_core.definition.frozen import definition
from dataraft_core.delivery.delivery import Delivery, Flaw
from dataraft_core.delivery.json_text import json_objects
from dataraft_core.delivery.parallel import in_parallel
from dataraft_core.errors import SourceError
from dataraft_core.storage.blob import Blob

BLOCK_CHARACTERS = 4 << 20
LONGEST_LINE = 32 << 20
_SAMPLE = 1 << 14


@definition
class JsonLines(JsonFile):
    """Files of one JSON object a line, as a source or a target. A key that a line lacks is null.

    Numbers keep their digits until the gate types them.

    Args:
        path: A file or, for a source, also a folder or a glob. `{business_date}` in it is filled in. An ending of
            `.gz`, `.bz2`, `.zst` or `.lz4` means compression.
        storage_options: Settings for an object store.
        allow_repeats: Whether two files of one delivery may have the same bytes. Each then counts.
        files: Which of the files that a source finds are its delivery: `all`, or the `latest` by name.
        null: Strings that mark a missing value.
        types: Types of columns that no contract covers. Lists and objects that neither declares stay JSON text.
        decimal: `"."` or `","`, for numbers in strings. The other mark then separates thousands. It may be a dict.
        date_format: A `strptime` format with a year, a month and a day. ISO dates are still read. It may be a dict.

    Raises:
        DefinitionError: An option is invalid.
    """

    suffixes: ClassVar = (".jsonl", ".ndjson")

    def batches(self, blob: Blob, expected: Expected) -> Iterator[Batch]:
        """Yield a file's rows as string columns, one for each key."""
        keys: dict[str, None] = {}
        with self._opened(blob, "utf-8", "JSON lines must be saved as UTF-8.") as stream:
            text, line = io.TextIOWrapper(stream, "utf-8-sig"), 1
            blocks = iter(lambda: _block(text, blob.label), "")
            for block, batch in in_parallel(lambda block: (block, self._at_once(blob.label, block, expected)), blocks):
                if batch:
                    keys |= dict.fromkeys(batch.table.column_names)
                    yield batch.starting_at(line)
                    line += batch.table.num_rows
                    continue
                rows, numbers, flaws = _parse(block, line, blob.label)
                yield replace(self._rows_batch(blob.label, rows, numbers, keys, expected), flaws=flaws)
                line += block.count("\n")
        if not keys:
            yield empty_batch(blob.label, expected)

    def encode(self, delivery: Delivery, path: Path) -> None:
        """Write the rows to a local file. Raises `UnfitError` as `refuse_unfit` does."""
        with pa.output_stream(str(path), compression=compression_of(self.path)) as file:
            for text in delivery.map(lambda _, table: json_objects(table, self.notation_of().date_format)):
                file.write(text)

    def _at_once(self, place: str, text: str, expected: Expected) -> Batch | None:
        data = text.encode()
        batch = self._batch_at_once(place, data, _parse(text[:_SAMPLE], 0, "")[0], expected)
        return batch if batch and _is_one_a_line(data, batch.table.num_rows) else None


def _block(text: io.TextIOWrapper, place: str) -> str:
    """Read some whole lines."""
    start, rest = text.read(BLOCK_CHARACTERS), text.readline(LONGEST_LINE)
    if len(start) - start.rfind("\n") + len(rest) > LONGEST_LINE:
        raise SourceError(f"A line of {place} is longer than {LONGEST_LINE >> 20} MB. Read one document with Json.")
    return start + rest


def _is_one_a_line(data: bytes, objects: int) -> bool:
    """Whether each line holds one object. Arrow also takes two on a line, and one over two lines."""
    codes = np.frombuffer(data, np.uint8)
    breaks = np.flatnonzero(codes[:-1] == ord("\n"))
    between = (codes[breaks - 1] == ord("}")) & (codes[breaks + 1] == ord("{"))
    return data.startswith(b"{") and len(breaks) + 1 == objects and bool(between.all())


def _parse(text: str, first_line: int, place: str) -> tuple[list[dict[str, Any]], list[int], list[Flaw]]:
    """Parse line by line. Returns the rows, the line of each, and the lines that are not rows."""
    rows, numbers, flaws = [], [], []
    for number, line in enumerate(map(str.strip, text.split("\n")), first_line):
        if not line:
            continue
        try:
            row, end = decode_row(line)
            if end < len(line):
                raise ValueError
            rows.append(row)
            numbers.append(number)
        except BadRowError as error:
            flaws.append(Flaw(place, number, str(error), line, is_row=True))
        except ValueError:
            flaws.append(Flaw(place, number, "is not one whole JSON object", line, is_row=True))
    return rows, numbers, flaws
