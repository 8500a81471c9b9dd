"""Finding which values of some unique columns a table's files already hold."""

from collections.abc import Callable, Sequence

import pyarrow as pa

from dataraft_core.changes.key_hashes import KeyHashes, sorted_hashes
from dataraft_core.definition.sql import quote
from dataraft_core.delivery.arrange import stacked
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.parallel import in_parallel
from dataraft_core.delivery.sql import fetch
from dataraft_core.gate.batch_checks import without_nan


def files_to_search(
    files: Sequence[str], read: Callable[[str], Delivery], values: Delivery, hashes: KeyHashes
) -> list[str]:
    """Return those of the files that may hold one of the values. `read` gives a file's values, if it has no list."""
    wanted = sorted_hashes(values)

    def may_hold(file: str) -> bool:
        answer = hashes.may_hold(file, values.schema, lambda: wanted)
        if answer is None and hashes.may_write:
            hashes.remember(file, read(file))
            answer = hashes.may_hold(file, values.schema, lambda: wanted)
        return answer is not False

    return [file for file, found in zip(files, in_parallel(may_hold, files), strict=True) if found]


def shared_values(held: Sequence[Delivery], values: Delivery) -> pa.Table:
    """Return the held rows that are among the values. Those with a null or a NaN are no one's."""
    if not held:
        return values.schema.empty_table()
    columns = ", ".join(map(quote, values.schema.names))
    tables = {"old": stacked(values.schema, *held), "new": values}
    return without_nan(fetch(f"SELECT {columns} FROM old SEMI JOIN new USING ({columns})", tables)).drop_null()
