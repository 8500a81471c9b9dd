"""Files of one JSON object a line, as a source and as a target."""

import io
import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa

from dataraft_core.adapters.file import compression_of
from dataraft_core.adapters.json_text import json_objects, json_value
from dataraft_core.adapters.textual import Block, Expected, TextFile
from dataraft_core.definition.frozen import definition
from dataraft_core.delivery.delivery import Delivery, Flaw
from dataraft_core.errors import SourceError
from dataraft_core.storage.blob import Blob

BLOCK_LINES = 1 << 15
MOST_KEYS = 2_000


class _BadLineError(Exception):
    """The line is JSON, but not a row."""


@definition
class JsonLines(TextFile):
    """Numbers keep their digits until the gate types them. A key that a line lacks is null."""

    suffixes: ClassVar = (".jsonl", ".ndjson")
    sparse: ClassVar = True

    def blocks(self, blob: Blob, expected: Expected) -> Iterator[Block]:
        keys: dict[str, None] = {}
        with self.opened(blob, "utf-8", "JSON lines must be saved as UTF-8.") as stream:
            lines = enumerate(io.TextIOWrapper(stream, "utf-8-sig"), 1)
            while some := list(itertools.islice(lines, BLOCK_LINES)):
                rows, numbers, flaws = _parse(some, blob.label)
                keys |= dict.fromkeys(itertools.chain.from_iterable(rows))
                if len(keys) > MOST_KEYS:
                    raise SourceError(f"{blob.label} has over {MOST_KEYS:,} different keys. Each would be a column.")
                cells = [[row.get(key) for row in rows] for key in keys]
                yield self.typed_block(blob.label, list(keys), cells, json_value, numbers, flaws, expected)
        if not keys:
            yield Block(blob.label, pa.schema(dict.fromkeys(expected, pa.string())).empty_table(), range(0))

    def encode(self, delivery: Delivery, path: Path) -> None:
        with pa.output_stream(str(path), compression=compression_of(self.path)) as file:
            for text in delivery.map(lambda _, table: json_objects(table, self.date_format)):
                file.write(text)


def _parse(lines: Sequence[tuple[int, str]], place: str) -> tuple[list[dict[str, Any]], list[int], list[Flaw]]:
    rows, numbers, flaws = [], [], []
    for number, line in lines:
        if not (line := line.strip()):
            continue
        try:
            rows.append(_row(line))
            numbers.append(number)
        except (_BadLineError, ValueError, RecursionError) as error:
            reason = str(error) if isinstance(error, _BadLineError) else "is not one whole JSON object"
            flaws.append(Flaw(place, number, reason, line))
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
