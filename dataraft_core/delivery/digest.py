"""A hash of a delivery's content that does not depend on how it is divided into pieces."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.definition.slice import Slice
from dataraft_core.definition.types import has_usual_text, storable
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.parallel import in_parallel
from dataraft_core.delivery.pieces import as_mask, plain_array
from dataraft_core.delivery.text import text_bytes
from dataraft_core.delivery.usual_text import usual_text

MOST_SORTED = 50_000


def digest_of(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()


def delivery_digest(product: str, part: Slice, contents: Mapping[str, str]) -> str:
    """Compute the digest that a waiver names. `contents` holds the content digest of each input."""
    if part.value is None:
        return digest_of(product, part.period, contents)
    return digest_of(product, part.period, contents, part.value)


def partition_key(value: Any) -> str:
    """Return a short hash that stands for a partition's value."""
    return digest_of(value)[:16]


def files_digest(sha256s: Iterable[str], selection: Mapping[str, Any]) -> str:
    """Hash the bytes of some files together with all that selects or reads them."""
    if selection:
        return digest_of(*sha256s, selection)
    return digest_of(*sha256s)


def content_digest(delivery: Delivery) -> str:
    """Hash the files behind a delivery and how they were read or, if there are none, its values."""
    if blobs := delivery.origin.blobs:
        return files_digest(in_parallel(lambda blob: blob.sha256, blobs), delivery.origin.selection)
    names = delivery.schema.names
    if len(set(names)) < len(names):
        return digest_of(names, delivery.rows)
    hashes = {name: _ColumnHash() for name in names}
    for table in delivery.tables():
        list(in_parallel(lambda pair: hashes[pair[0]].update(pair[1]), zip(names, table.columns, strict=True)))
    columns = {field.name: [str(storable(field.type)), *hashes[field.name].finish()] for field in delivery.schema}
    return digest_of(columns)


def unordered_digest(delivery: Delivery) -> str | None:
    """Return a short hash of a few rows that does not depend on their order. None if they are many, or nested."""
    if delivery.rows > MOST_SORTED or any(pa.types.is_nested(field.type) for field in delivery.schema):
        return None
    try:
        rows = delivery.collect().sort_by([(pc.field(name), "ascending") for name in delivery.schema.names])
    except pa.ArrowException:
        return None
    return content_digest(Delivery.of(rows))[:12]


class _ColumnHash:
    """Hashes null positions, lengths and values as separate streams, so that the ends of batches leave no trace."""

    def __init__(self) -> None:
        self._nulls, self._lengths, self._values = (hashlib.sha256() for _ in range(3))
        self._rows = 0

    def update(self, column: pa.ChunkedArray) -> None:
        values = plain_array(column)
        if values.null_count:
            self._nulls.update((np.flatnonzero(as_mask(values.is_null())) + self._rows).data)
            values = values.drop_null()
        self._rows += len(column)
        if not len(values):
            return
        if has_usual_text(values.type):
            values = usual_text(values)
        if storable(values.type) in (pa.string(), pa.binary()):
            values = values.cast(pa.binary())
            self._lengths.update(pc.binary_length(values).to_numpy())
            self._values.update(text_bytes(values).data)
        elif pa.types.is_boolean(values.type):
            self._values.update(as_mask(values).data)
        elif pa.types.is_primitive(values.type) or pa.types.is_decimal(values.type):
            width = values.type.byte_width
            self._values.update(values.buffers()[1].slice(values.offset * width, len(values) * width))
        else:
            self._values.update("".join(f"{value!r}\n" for value in values.to_pylist()).encode())

    def finish(self) -> list[str]:
        return [stream.hexdigest() for stream in (self._nulls, self._lengths, self._values)]
