"""Looking for a value in every byte of some files, also where a format packs its bytes."""

import gzip
import io
import zipfile
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq


def files_with(value, *ignored):
    """The files under this folder that hold a text, other than those whose path has one of the ignored parts."""
    paths = (path for path in Path().rglob("*") if path.is_file() and set(path.parts).isdisjoint(ignored))
    return sorted(str(path) for path in paths if any(value.encode() in part for part in _forms(path.read_bytes())))


def _forms(content):
    yield content
    if content.startswith(b"\x1f\x8b"):
        yield gzip.decompress(content)
    elif content.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            yield from map(archive.read, archive.namelist())
    elif content.startswith(b"PAR1"):
        yield from _in_parquet(content)


def _in_parquet(content):
    """Each row group's values, with the whole of each dictionary."""
    plain = pq.ParquetFile(pa.BufferReader(content))
    file = pq.ParquetFile(pa.BufferReader(content), read_dictionary=[column.path for column in plain.schema])
    for group in range(file.num_row_groups):
        for batch in file.iter_batches(1 << 20, [group]):
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, batch.schema) as stream:
                stream.write_batch(batch)
            yield sink.getvalue().to_pybytes()


def found_by_readers(folder, column, value):
    """How many rows with a value DuckDB, polars and deltalake each find in a Delta table with one release."""
    import deltalake
    import polars

    files = deltalake.DeltaTable(folder).file_uris()
    [(by_duckdb,)] = duckdb.execute(
        f"SELECT count(*) FROM read_parquet(?) WHERE {column} = ?", [files, value]
    ).fetchall()
    by_polars = polars.scan_parquet(files).filter(polars.col(column) == value).collect().height
    return by_duckdb, by_polars, deltalake.DeltaTable(folder).to_pyarrow_table(filters=[(column, "=", value)]).num_rows
