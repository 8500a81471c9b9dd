"""Parquet files that say more than their rows, or something else, and the same rows in a file that does not."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dataraft_core.delivery.claims import footer_of, without_claims
from dataraft_core.delivery.dictionaries import dictionary_reader, has_unused_values, is_encoded
from dataraft_core.delivery.digest import content_digest
from dataraft_core.delivery.encoding import write_parquet
from dataraft_core.delivery.pages import columns_in
from dataraft_core.delivery.parquet import read_parquet
from dataraft_core.errors import LakeError
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.scratch import Scratch

UNUSED_VALUES = "a dictionary holds values that no row has"
SENDERS_NOTES = "the footer holds a sender's notes"
FALSE_STATISTICS = "the footer's statistics are not those of the rows"


def fault_of(blob: Blob) -> str | None:
    """Return what is wrong with a file beside its rows, if anything is."""
    with blob.open() as file:
        reader = pq.ParquetFile(file)
        metadata = reader.metadata
        chunks = [(group, chunk) for group in range(metadata.num_row_groups) for chunk in columns_in(metadata, group)]
        encoded = dictionary_reader(file, metadata)
        for group, chunk in chunks:
            if is_encoded(chunk) and has_unused_values(encoded, group, chunk.path_in_schema):
                return UNUSED_VALUES
        if (metadata.metadata or {}).keys() - {b"ARROW:schema"}:
            return SENDERS_NOTES
        if any(_has_false_statistics(reader, group, chunk) for group, chunk in chunks):
            return FALSE_STATISTICS
    return None


def rewritten(blob: Blob, scratch: Scratch) -> Blob:
    """Return a small file that has the same rows and nothing else."""
    rows = read_parquet([blob])
    copy = without_claims(blob, scratch)
    if copy is None or fault_of(copy):
        folder, name = scratch.new_file(".parquet")
        write_parquet(rows.tables(), rows.schema, folder.uri(name), codec="zstd")
        copy = Blob(blob.label, (folder, name), scratch)
    if content_digest(read_parquet([copy])) != content_digest(rows):
        raise LakeError(f"{blob.label} cannot be written again with exactly its rows, and is left as it is.")
    return copy


def padded(blob: Blob, size: int, scratch: Scratch) -> Blob:
    """Return a file of a greater size with the same rows. Readers never look at what lies just before the footer."""
    folder, name = scratch.new_file(".parquet")
    with blob.open() as file, pa.OSFile(folder.uri(name), "wb") as sink:
        ending = len(footer_of(file)) + 8
        sink.upload(file.get_stream(0, file.size() - ending))
        sink.write(bytes(size - file.size()))
        sink.write(file.read_at(ending, file.size() - ending))
    return Blob(blob.label, (folder, name), scratch)


def _has_false_statistics(reader: pq.ParquetFile, group: int, chunk: pq.ColumnChunkMetaData) -> bool:
    stated = chunk.statistics
    if stated is None:
        return False
    if chunk.path_in_schema not in reader.schema_arrow.names:
        # Only a sender's file has those of a part of a nested column, and they are not worth checking.
        return True
    values = reader.read_row_group(group, [chunk.path_in_schema]).column(0)
    if stated.has_null_count and stated.null_count != values.null_count:
        return True
    if not stated.has_min_max:
        return False
    if pa.types.is_floating(values.type) and pc.any(pc.is_nan(values)).as_py():
        return True
    return pc.min_max(values).as_py() != {"min": stated.min, "max": stated.max}
