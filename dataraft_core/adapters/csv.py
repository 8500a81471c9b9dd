"""Delimited text files as a source and as a target."""

import codecs
import csv
import io
from collections.abc import Iterator
from dataclasses import KW_ONLY
from pathlib import Path
from typing import Annotated, ClassVar

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv
from pydantic import AfterValidator, StringConstraints

from dataraft_core.adapters.delimited import read_blocks
from dataraft_core.adapters.file import compression_of, format_suffix
from dataraft_core.adapters.json_text import json_texts
from dataraft_core.adapters.textual import Block, Expected, TextFile
from dataraft_core.definition.frozen import definition
from dataraft_core.definition.types import is_number
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.pieces import whole
from dataraft_core.errors import DefinitionError
from dataraft_core.storage.blob import Blob

_DELIMITERS = (",", ";", "\t", "|")


def _encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise DefinitionError(f"There is no encoding {name!r}. Common ones are utf-8, utf-16 and cp1252.") from None


@definition
class Csv(TextFile):
    """The contract's column names tell where the header is and what separates it. The ending tells compression."""

    _: KW_ONLY
    delimiter: Annotated[str, StringConstraints(min_length=1, max_length=1)] | None = None
    encoding: Annotated[str, AfterValidator(_encoding)] = "utf-8"

    suffixes: ClassVar = (".csv", ".tsv", ".tab", ".txt")

    def blocks(self, blob: Blob, expected: Expected) -> Iterator[Block]:
        with self.opened(blob, self.encoding, "Set encoding= on the source, such as 'cp1252' or 'utf-16'.") as text:
            yield from read_blocks(text, blob.label, expected, self.delimiter or _DELIMITERS, self.null)

    def encode(self, delivery: Delivery, path: Path) -> None:
        delimiter = self.delimiter or ("\t" if format_suffix(self.path) in (".tsv", ".tab") else ",")
        options = pacsv.WriteOptions(
            include_header=False, delimiter=delimiter, null_string=self.null[0] if self.null else ""
        )

        def text(_: int, table: pa.Table) -> bytes:
            sink = pa.BufferOutputStream()
            pacsv.write_csv(pa.table(list(map(self._written, table.columns)), names=table.column_names), sink, options)
            return sink.getvalue().to_pybytes()

        header = io.StringIO()
        csv.writer(header, delimiter=delimiter, lineterminator="\n").writerow(delivery.schema.names)
        encoder = codecs.getincrementalencoder(self.encoding)()
        with pa.output_stream(str(path), compression=compression_of(self.path)) as file:
            file.write(encoder.encode(header.getvalue()))
            for block in delivery.map(text):
                file.write(block if self.encoding == "utf-8" else encoder.encode(block.decode()))

    def _written(self, values: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
        if pa.types.is_nested(values.type):
            return json_texts(whole(values))
        if self.decimal == "," and is_number(values.type) and not pa.types.is_integer(values.type):
            return pc.replace_substring(values.cast(pa.string()), ".", ",")
        if self.date_format and pa.types.is_date(values.type):
            return pc.strftime(values, self.date_format)
        return values
