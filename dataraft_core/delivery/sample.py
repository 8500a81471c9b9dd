"""A sample of a delivery's rows that is spread over all of it, and is the same however the rows are stored."""

import numpy as np
import pyarrow as pa

from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.pieces import Positions

SAMPLE_ROWS = 10_000


def sample_positions(rows: int) -> Positions:
    """Return all positions, or one from each of equal stretches. A fixed stride could follow a pattern."""
    if rows <= SAMPLE_ROWS:
        return np.arange(rows)
    numbers = np.arange(SAMPLE_ROWS + 1)
    bounds = numbers * rows // SAMPLE_ROWS
    scattered = numbers[:-1] ** 2 * 2_654_435_761 % 4_294_967_291
    return bounds[:-1] + scattered % np.diff(bounds)


def sample_of(rows: Delivery) -> pa.Table:
    return rows.take(sample_positions(rows.rows))
