"""The usual text of the values that a contract has no type for: times of day, UUIDs, durations and intervals."""

import pyarrow as pa
import pyarrow.compute as pc

_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


def usual_text(values: pa.Array) -> pa.Array:
    if pa.types.is_time(values.type):
        return pc.replace_substring_regex(values.cast(pa.string()), r"\.0+$|(\.\d*[1-9])0+$", r"\1")
    if pa.types.is_duration(values.type):
        factor = _NANOSECONDS[values.type.unit]
        texts = [None if count is None else clock_text(count * factor) for count in values.cast(pa.int64()).to_pylist()]
    elif pa.types.is_interval(values.type):
        texts = [value and _interval(*value) for value in values.to_pylist()]
    else:
        texts = [value and str(value) for value in values.to_pylist()]
    return pa.array(texts, pa.string())


def clock_text(nanoseconds: int) -> str:
    """Spell a duration in hours, minutes and seconds, as in `36:00:00`."""
    seconds, fraction = divmod(abs(nanoseconds), 10**9)
    text = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{fraction:09}".rstrip("0").rstrip(".")
    return f"-{text}" if nanoseconds < 0 else text


def _interval(months: int, days: int, nanoseconds: int) -> str:
    """Spell an interval as DuckDB does, as in `1 year 2 months 3 days 04:00:00`."""
    years = int(months / 12)
    counts = {"year": years, "month": months - 12 * years, "day": days}
    parts = [f"{count} {unit}{'' if abs(count) == 1 else 's'}" for unit, count in counts.items() if count]
    if nanoseconds or not parts:
        parts.append(clock_text(nanoseconds))
    return " ".join(parts)
