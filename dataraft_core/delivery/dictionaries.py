"""Dictionaries of text. One keeps the values of rows that were taken out, and Arrow writes all of it to a file."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dataraft_core.delivery.pieces import PIECE_ROWS, Mask, stored_numbers

_FROM_DICTIONARY = {"PLAIN_DICTIONARY", "RLE_DICTIONARY"}
_FEW_ROWS = 1 << 13
"""As a rule, so many rows have every value of their dictionary."""


def without_unused_values(table: pa.Table) -> pa.Table:
    """Return the same rows, with dictionaries that hold only their values."""
    for number, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type):
            chunks = [_compacted(values) for values in table.column(number).chunks]
            table = table.set_column(number, field, pa.chunked_array(chunks, field.type))
    return table


def dictionary_reader(file: pa.NativeFile, metadata: pq.FileMetaData) -> pq.ParquetFile:
    """Open a file so that its text is read without spelling the values out."""
    paths = [column.path for column in metadata.schema if column.physical_type == "BYTE_ARRAY"]
    return pq.ParquetFile(file, metadata=metadata, read_dictionary=paths, pre_buffer=False)


def has_unused_values(reader: pq.ParquetFile, group: int, path: str) -> bool:
    """Return whether the dictionary of one column in one row group has a value that none of its rows has."""
    used = np.zeros(0, bool)
    for values in dictionary_batches(reader, group, path, _FEW_ROWS):
        now = _used(values)
        # Values that were stored apart from the dictionary are added to its end as they are read.
        now[: len(used)] |= used[: len(now)]
        used = np.concatenate([now, used[len(now) :]])
        if len(used) and used.all():
            return False
    return not used.all()


def dictionary_batches(
    reader: pq.ParquetFile, group: int, path: str, rows: int = PIECE_ROWS
) -> Iterator[pa.DictionaryArray]:
    """Read one column of text in one row group of a `dictionary_reader`. It may be part of a nested one."""
    for batch in reader.iter_batches(rows, [group], [path], use_threads=False):
        for column in batch.columns:
            yield from filter(lambda values: pa.types.is_dictionary(values.type), leaves(column))


def is_encoded(chunk: pq.ColumnChunkMetaData) -> bool:
    """Return whether a column of a row group is text or bytes that Arrow can read as a dictionary."""
    has_deltas = any("DELTA" in encoding for encoding in chunk.encodings)
    return chunk.physical_type == "BYTE_ARRAY" and bool(_FROM_DICTIONARY & set(chunk.encodings)) and not has_deltas


def leaves(values: pa.Array) -> Iterator[pa.Array]:
    """Yield the arrays of single values that lists and structs consist of."""
    if pa.types.is_struct(values.type):
        for child in values.flatten():
            yield from leaves(child)
    elif pa.types.is_nested(values.type):
        yield from leaves(values.values)
    else:
        yield values


def _used(values: pa.DictionaryArray) -> Mask:
    used = np.zeros(len(values.dictionary), bool)
    used[stored_numbers(values.indices.drop_null())] = True
    return used


def _compacted(values: pa.DictionaryArray) -> pa.DictionaryArray:
    used = _used(values)
    if used.all():
        return values
    positions = pa.array(np.maximum(np.cumsum(used) - 1, 0), values.type.index_type)
    return pa.DictionaryArray.from_arrays(
        positions.take(values.indices), values.dictionary.filter(used), ordered=values.type.ordered
    )
