"""The rows that wait in quarantine with a release, and which of them a delivery takes the place of."""

import numpy as np
import pyarrow as pa

from dataraft_core.changes.compare import Precedence
from dataraft_core.changes.keys import matching
from dataraft_core.changes.orders import Line, compared
from dataraft_core.changes.stored import Stored
from dataraft_core.delivery.arrange import all_but
from dataraft_core.delivery.pieces import NO_POSITIONS, Positions


def still_waiting(
    stored: Stored, keys: pa.Table, wins: Precedence, line: Line
) -> tuple[pa.Table, Positions, Positions]:
    """Return the waiting rows that a delivery leaves, where it has the keys of any, and where it replaces one.

    `keys` has its keys and orders. In a log, only a version that is no older takes a waiting row's place.
    """
    waiting, key = stored.waiting, stored.rows.key
    if not (waiting.num_rows and keys.num_rows):
        return waiting, NO_POSITIONS, NO_POSITIONS
    again, replaced = matching(keys.select(key), waiting.select(key))
    successors = again
    if wins != "always":
        is_older, _ = compared(keys.select(stored.order).take(again), waiting.select(stored.order).take(replaced), line)
        successors, replaced = again[~is_older], replaced[~is_older]
    return waiting.take(all_but(replaced, waiting.num_rows)), np.unique(again), successors
