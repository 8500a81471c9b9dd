"""Deliveries as Parquet files."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dataraft_core.definition.types import SCALARS
from dataraft_core.delivery.claims import Pages
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.dictionaries import without_unused_values
from dataraft_core.delivery.parallel import in_parallel
from dataraft_core.delivery.pieces import Piece, decoded
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.scratch import Scratch

_BATCHES_PER_FILE = 16
_FEW_FILES = 16
_SAMPLE_ROWS = 4096
_WORTH_COMPRESSING = 0.7


def encoded(delivery: Delivery, scratch: Scratch) -> Delivery:
    """Return the same delivery with `files` that can be published. They are written now, unless it has such."""
    if not (files := own_files(delivery, scratch)):
        files = tuple(in_parallel(lambda rows: write_blob(rows, scratch), split_into_files(delivery)))
    return replace(delivery, files=files)


def own_files(delivery: Delivery, scratch: Scratch) -> tuple[Blob, ...]:
    """Return a delivery's files, with only the rows of those that a sender wrote. Empty if they must be encoded."""
    return copier_of(delivery, scratch)()


def copier_of(delivery: Delivery, scratch: Scratch) -> Callable[[], tuple[Blob, ...]]:
    """Look through a sender's files, which is work for Python, and return the rest of `own_files`, which is not."""
    found = [Pages.of(blob) if blob.is_senders else blob for blob in delivery.files]

    def own(file: Pages | Blob | None) -> Blob | None:
        return file.copy(scratch) if isinstance(file, Pages) else file

    def copies() -> tuple[Blob, ...]:
        files = tuple(filter(None, in_parallel(own, found if all(found) else ())))
        return files if len(files) == len(found) else ()

    return copies


def are_few(files: int, delivery: Delivery) -> bool:
    """Whether a delivery may be published in so many files. Many tiny ones would slow every reader."""
    return files <= max(_FEW_FILES, 8 * delivery.fullness)


def split_into_files(delivery: Delivery) -> list[Delivery]:
    """Consecutive slices of about equal size, one for each file, and enough of them to keep all cores writing."""
    threads, rows = pa.cpu_count(), max(delivery.rows, 1)
    count = min(threads * math.ceil(delivery.fullness / _BATCHES_PER_FILE / threads), math.ceil(2 * delivery.fullness))
    grouped: dict[int, list[Piece]] = {}
    for start, piece in delivery.placed():
        if piece.rows:
            grouped.setdefault((start + piece.rows // 2) * count // rows, []).append(piece)
    return [Delivery(delivery.schema, tuple(pieces)) for pieces in grouped.values() or [[]]]


def write_blob(delivery: Delivery, scratch: Scratch, tables: Iterator[pa.Table] | None = None) -> Blob:
    """Write one Parquet file on the calling thread: of the delivery's rows, or of `tables` taken from them."""
    tables = tables or (load().combine_chunks() for _, _, load in delivery.loaders(None, True))
    # Strings that arrive as dictionaries are written as such. Only Parquet's own types then say what a column is.
    if not all(arrow in SCALARS.values() for arrow in delivery.schema.types):
        tables = map(decoded, tables)
    if delivery.fullness <= 0.5 and scratch.reserve(sum(piece.size for piece in delivery.pieces)):
        sink = pa.BufferOutputStream()
        write_parquet(tables, delivery.schema, sink)
        return Blob("delivery", sink.getvalue())
    folder, name = scratch.new_file(".parquet")
    write_parquet(tables, delivery.schema, folder.uri(name))
    return Blob("delivery", (folder, name), scratch)


def write_parquet(
    tables: Iterator[pa.Table],
    schema: pa.Schema,
    sink: str | pa.NativeFile,
    notes: Mapping[str, str] | None = None,
    codec: str | None = None,
) -> None:
    """Write tables as one Parquet file, with `notes` in its footer. With no `codec`, each column gets a fast one."""
    first = next(tables, schema.empty_table())
    dictionaries = [field.name for field in first.schema if pa.types.is_dictionary(field.type)]
    dictionary_columns = dictionaries + _repeating_columns(first)
    options = {
        "use_dictionary": dictionary_columns,
        "compression": codec or _codecs(first, dictionary_columns),
        "write_statistics": [field.name for field in first.schema if _gets_bounds(field.type)],
        "store_decimal_as_integer": True,
        "store_schema": not dictionaries,
        "write_batch_size": 1 << 14,
    }
    with pq.ParquetWriter(sink, first.schema, **options) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(without_unused_values(table.cast(first.schema)))
        if notes:
            writer.add_key_value_metadata(notes)


def _gets_bounds(arrow: pa.DataType) -> bool:
    """Return whether a column's least and greatest values are stored.

    Those of strings cost a sixth of the time, and seldom let a reader skip anything. Those of floats leave out NaN,
    which readers take for the greatest value, so they would skip its rows.
    """
    return arrow != pa.string() and not pa.types.is_floating(arrow)


def _codecs(table: pa.Table, dictionary_columns: Collection[str]) -> str | dict[str, str]:
    """Choose Snappy for each column, unless a sample shows that it would save little.

    Such columns, of identifiers or measurements, are also those on which it spends most of its time.
    """
    if table.num_rows < 4 * _SAMPLE_ROWS or any(map(pa.types.is_nested, table.schema.types)):
        return "snappy"
    codecs = dict.fromkeys(table.column_names, "snappy")
    for name, column in zip(table.column_names, table.slice(0, _SAMPLE_ROWS).columns, strict=True):
        if name not in dictionary_columns and (sample := pa.concat_arrays(column.drop_null().chunks or [pa.nulls(0)])):
            values = sample.buffers()[-1]
            if pa.compress(values, "snappy").size > values.size * _WORTH_COMPRESSING:
                codecs[name] = "none"
    return codecs


def _repeating_columns(table: pa.Table) -> list[str]:
    """Name the string columns whose values repeat. Building a dictionary is slow, and pays only for those."""
    sample = table.slice(0, 1024)
    strings = (field.name for field in sample.schema if field.type == pa.string())
    return [name for name in strings if 2 * len(pc.unique(sample[name])) <= sample.num_rows]
