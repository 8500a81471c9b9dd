"""A pandas frame as an Arrow table, with no value changed on the way."""

import contextlib
import json
import math
import numbers
from collections.abc import Iterable
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from dataraft_core.delivery.parallel import in_parallel
from dataraft_core.delivery.pieces import PIECE_ROWS


def from_pandas(frame: Any) -> pa.Table:
    """Convert a frame. Named index levels, such as those of a groupby, become columns. An unnamed index is dropped."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    columns = [(name, frame.index.get_level_values(name)) for name in levels] + list(frame.items())
    names, series = [str(name) for name, _ in columns], [values for _, values in columns]
    if len(frame) > PIECE_ROWS // 2:
        return pa.table(list(in_parallel(_from_series, series)), names=names)
    return pa.table(list(map(_from_series, series)), names=names)


def _from_series(values: Any) -> pa.Array:
    import pandas as pd

    if isinstance(values.dtype, pd.SparseDtype):
        values = pd.Series(values.array.to_dense())
    with contextlib.suppress(pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError):
        if values.dtype != object:
            # Arrow would share a numpy buffer that the caller can still write to.
            return pa.array(values.copy(), from_pandas=True)
        array = pa.array(values, from_pandas=True)
        if pa.types.is_string(array.type) or _is_of_one_kind(values.array) or not _coerced(values.dropna()):
            return array
    # Python objects of mixed kinds go on as text, for the contract to judge cell by cell.
    return pa.array([None if pd.isna(value) is True else _spelled(value) for value in values], pa.string())


def _is_of_one_kind(values: Iterable[Any]) -> bool:
    """Whether all are dates, or all decimals, as those that came from Arrow are. This is far quicker to see."""
    kinds = set(map(type, np.asarray(values).tolist())) - {type(None)}
    return kinds in ({date}, {Decimal})


def _coerced(values: Iterable[Any]) -> bool:
    """Whether the values are of mixed kinds.

    Arrow makes one type of anything: 5 among dates becomes a date, and a time among dates loses its hour.
    """
    kinds: dict[tuple[Any, ...], set[Any]] = {}

    def note(path: tuple[Any, ...], value: Any) -> None:
        if isinstance(value, dict):
            for name, item in value.items():
                note((*path, name), item)
        elif isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype == object):
            for item in value:
                note((*path, None), item)
        elif value is not None and not (isinstance(value, float) and math.isnan(value)):
            kind = next((kind for kind in (bool, numbers.Real, datetime) if isinstance(value, kind)), type(value))
            kinds.setdefault(path, set()).add((kind, getattr(value, "tzinfo", None) is None))
            if getattr(value, "nanosecond", 0):
                kinds[path].add("finer than Arrow would keep")

    for value in values:
        note((), value)
    return any(len(found) > 1 for found in kinds.values())


def _spelled(value: Any) -> str:
    return json.dumps(value, default=str) if isinstance(value, dict | list | tuple) else str(value)
