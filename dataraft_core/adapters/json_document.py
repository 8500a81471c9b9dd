"""A JSON document with an array of objects, as a source and as a target."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from dataraft_core.adapters.batch import MOST_FLAWS, Batch, Expected, empty_batch
from dataraft_core.adapters.compression import compression_of
from dataraft_core.adapters.json_rows import TOO_DEEP, BadRowError, JsonFile, decode_row
from dataraft_core.definition.frozen import Text, definition
from dataraft_core.definition.protocols import Context
from dataraft_core.delivery.delivery import Delivery, Flaw
from dataraft_core.delivery.json_text import json_objects
from dataraft_core.errors import SourceError, choices
from dataraft_core.storage.blob import Blob

LARGEST = 256 << 20
BATCH_ROWS = 50_000
_SPACE = re.compile(r"[ \t\r\n]*")
_BETWEEN = re.compile(rb",(?=[ \t\r\n]*\{)")
_START = re.compile(r"\[[ \t\r\n]*\{")
_END = re.compile(r"\}[ \t\r\n]*\]")
_SAMPLE_ROWS = 100
_skip = json.JSONDecoder(parse_int=str, parse_float=str, object_pairs_hook=lambda _: None).raw_decode


@definition
class Json(JsonFile):
    """JSON documents that hold an array of objects, as a source or a target. A key that an object lacks is null.

    Args:
        path: A file or, for a source, also a folder or a glob. `{business_date}` in it is filled in.
        records: The keys that lead to the array, with points between them, such as `data.items`. By default the
            document itself is the array.
        storage_options, allow_repeats, files, null, types, decimal, date_format: As for `JsonLines`.

    Raises:
        DefinitionError: An option is invalid.
    """

    _: KW_ONLY
    records: Text | None = None

    suffixes: ClassVar = (".json",)

    def port_problems(self, context: Context) -> Iterator[str]:
        yield from super().port_problems(context)
        if self.records:
            yield "A Json port writes one array, so it takes no records."

    def batches(self, blob: Blob, expected: Expected) -> Iterator[Batch]:
        """Yield a document's rows as string columns, one for each key."""
        document, keys = self._document(blob), dict[str, None]()
        try:
            for _ in document.array(self.records):
                if batch := self._at_once(document, expected):
                    keys |= dict.fromkeys(batch.table.column_names)
                    yield batch
                    continue
                for rows, lines, flaws in document.objects():
                    yield replace(self._rows_batch(blob.label, rows, lines, keys, expected), flaws=flaws)
        except RecursionError:
            raise SourceError(f"{blob.label} {TOO_DEEP}, from line {document.line(document.position)} on.") from None
        except ValueError as error:
            line = document.line(getattr(error, "pos", document.position))
            raise SourceError(
                f"{blob.label} is not one whole JSON document, from line {line} on. "
                "If it has an object on each line, read it with JsonLines."
            ) from None
        if not keys:
            yield empty_batch(blob.label, expected)

    def arrays(self, blob: Blob) -> dict[str, int]:
        """Return the length of each array of objects in a document, by the `records` that would name it."""
        return self._document(blob).arrays()

    def encode(self, delivery: Delivery, path: Path) -> None:
        """Write the rows to a local file. Raises `UnfitError` as `refuse_unfit` does."""
        with pa.output_stream(str(path), compression=compression_of(self.path)) as file:
            file.write(b"[")
            for number, text in enumerate(
                delivery.map(lambda _, rows: json_objects(rows, self.notation_of().date_format))
            ):
                file.write((b",\n" if number else b"\n") + text[:-1].tobytes().replace(b"\n", b",\n"))
            file.write(b"\n]\n")

    def _at_once(self, document: "_Document", expected: Expected) -> Batch | None:
        """Pass over an array of flat objects with no brace in any text, and return them. Otherwise return None."""
        text, start = document.text, document.position
        if not expected or not _START.match(text, start) or not (end := _END.search(text, start)):
            return None
        body, commas = _BETWEEN.subn(b" ", text[start + 1 : end.start() + 1].encode())
        sample = []
        with contextlib.suppress(ValueError, BadRowError):
            for opening in itertools.islice(re.compile("{").finditer(text, start, end.end()), _SAMPLE_ROWS):
                sample.append(decode_row(text, opening.start())[0])
        batch, codes = self._batch_at_once(document.place, body, sample, expected), np.frombuffer(body, np.uint8)
        openings = np.flatnonzero(codes == ord("{"))
        if not batch or not batch.table.num_rows == len(openings) == commas + 1:
            return None
        document.position = end.end()
        return replace(
            batch, lines=document.line(start) + np.searchsorted(np.flatnonzero(codes == ord("\n")), openings)
        )

    def _document(self, blob: Blob) -> "_Document":
        with self._opened(blob, "utf-8", "JSON must be saved as UTF-8.") as stream:
            content = bytearray()
            while more := stream.read(8 << 20):
                content += more
                if len(content) > LARGEST:
                    raise SourceError(f"{blob.label} is larger than {LARGEST >> 20} MB. Send it as JSON lines.")
            return _Document(blob.label, content.decode("utf-8-sig"))


@dataclass
class _Document:
    """A document's text, and a position that moves through it. Each object is parsed alone, so its line is known."""

    place: str
    text: str
    position: int = 0

    def array(self, records: str | None) -> Iterator[None]:
        """Yield at the start of the array of rows, and let the caller pass over it."""
        arrays = self._arrays_at(records.split(".") if records else [])
        found = 0
        for _ in arrays:
            found += 1
            yield
        if self._peek():
            raise ValueError
        if found != 1:
            wanted = f"one array at {records}" if records else "an array at its top"
            if not (named := self.arrays()):
                raise SourceError(f"{self.place} has no array of objects. Each row must be an object, with its names.")
            known = ", or leave it out" if "" in named else ""
            raise SourceError(
                f"{self.place} does not have {wanted}. Set records= to one of: {choices(filter(None, named))}{known}."
            )

    def arrays(self) -> dict[str, int]:
        def within(value: Any, path: str) -> Iterator[tuple[str, int]]:
            if isinstance(value, list) and value and isinstance(value[0], dict):
                yield path, len(value)
            elif isinstance(value, dict):
                for key, item in value.items():
                    yield from within(item, f"{path}.{key}" if path else str(key))

        try:
            return dict(within(json.loads(self.text, parse_int=str), ""))
        except (ValueError, RecursionError):
            return {}

    def line(self, position: int) -> int:
        return self.text.count("\n", 0, position) + 1

    def _arrays_at(self, keys: list[str]) -> Iterator[None]:
        """Pass over one value. At each array that the keys lead to, yield, and let the caller pass over that."""
        if not keys and self._peek() == "[":
            yield
        elif keys and self._peek() == "{":
            for _ in self._members("}"):
                key = self._pass()
                self._take(":")
                if key == keys[0]:
                    yield from self._arrays_at(keys[1:])
                else:
                    self._pass()
        else:
            self._pass()

    def objects(self) -> Iterator[tuple[list[dict[str, Any]], list[int], list[Flaw]]]:
        rows, lines, flaws = [], [], []
        counted, line = 0, 1
        for _ in self._members("]"):
            start = self.position
            counted, line = start, line + self.text.count("\n", counted, start)
            try:
                row, self.position = decode_row(self.text, start)
                rows.append(row)
                lines.append(line)
            except (ValueError, BadRowError) as error:
                self._pass()
                reason = str(error) if isinstance(error, BadRowError) else "has an item that is not an object"
                flaws.append(Flaw(self.place, line, reason, self.text[start : self.position], is_row=True))
            if len(rows) >= BATCH_ROWS or len(flaws) > MOST_FLAWS:
                yield rows, lines, flaws
                rows, lines, flaws = [], [], []
        yield rows, lines, flaws

    def _members(self, closing: str) -> Iterator[None]:
        """Yield at the start of each member of the array or the object that opens here."""
        self.position += 1
        if self._peek() != closing:
            yield
            while self._peek() == ",":
                self._take(",")
                self._peek()
                yield
        self._take(closing)

    def _peek(self) -> str:
        """Move past any space, and return the next character."""
        self.position = _SPACE.match(self.text, self.position).end()  # type: ignore[union-attr]
        return self.text[self.position : self.position + 1]

    def _take(self, mark: str) -> None:
        if self._peek() != mark:
            raise ValueError
        self.position += 1

    def _pass(self) -> Any:
        self._peek()
        value, self.position = _skip(self.text, self.position)
        return value
