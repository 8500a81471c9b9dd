"""Reading whole columns of text. Arrow's casts are fast but not exact, so they only get text that they read rightly."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dataraft_core.definition.types import SCALARS
from dataraft_core.delivery.pieces import Mask, as_mask
from dataraft_core.delivery.spelling import ConversionError, Notation, read_value

_DAY = r"[1-9]\d{3}-\d\d-\d\d"
_CLOCK = r"[T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?"
_PLAIN = {
    SCALARS["date"]: _DAY,
    SCALARS["timestamp"]: _DAY + _CLOCK,
    SCALARS["timestamptz"]: _DAY + _CLOCK + r"(Z|[+-]\d\d:\d\d)",
    SCALARS["float64"]: r"-?\d{1,15}(\.\d{1,30})?",
}
_INFERRED = {
    "int64": r"0|-?[1-9]\d*",
    "float64": r"-?((0|[1-9]\d{0,14})(\.\d+)?|\d(\.\d+[eE][+-]?|[eE][+-])[0-2]?\d?\d|inf|Infinity)|nan|NaN",
    "bool": r"(?i)true|false",
    "date": rf"{_DAY}|\d{{4}}/\d\d?/\d\d?|\d\d?[ -][A-Za-z]{{3,9}}[ -]\d{{4}}|[A-Za-z]{{3,9}} \d\d?, \d{{4}}",
    **{name: _PLAIN[SCALARS[name]] for name in ("timestamp", "timestamptz")},
}


def read_text(text: pa.Array, target: pa.DataType, notation: Notation) -> tuple[pa.Array, Mask | None]:
    """The values of a string array, with nulls where the text does not fit, and where that is."""
    if not _arrow_agrees(target, notation):
        return _one_by_one(text, target, notation)
    if (values := _cast_if_exact(text, target)) is not None:
        return values, None
    plain = matches(text, _plain_form(target))
    if target == SCALARS["timestamptz"]:
        # An offset can carry the last day past the year 9999.
        plain = pc.and_not(plain, pc.starts_with(text, "9999-12-31"))
    try:
        values = pc.if_else(plain, text, None).cast(target)
    except pa.ArrowInvalid:
        return _one_by_one(text, target, notation)
    odd = ~as_mask(plain, nulls=True)
    if not odd.any():
        return values, None
    others, odd_misfits = _one_by_one(text.filter(odd), target, notation)
    values = pc.replace_with_mask(values, odd, others)
    if odd_misfits is None:
        return values, None
    odd[odd] = odd_misfits
    return values, odd


def surviving_types(text: pa.Array, notation: Notation) -> list[str]:
    """The types, best first, that hold every value without losing anything of it, such as a leading zero."""

    def survives(name: str, text: pa.Array) -> bool:
        written = pc.replace_substring(text, ",", ".") if name == "float64" and commas else text
        form = r".*\d.*" if notation.date_format and pa.types.is_temporal(SCALARS[name]) else _INFERRED[name]
        if not pc.all(matches(written, form), min_count=0).as_py():
            return False
        values, misfits = read_text(text, SCALARS[name], notation)
        return misfits is None and (name != "float64" or _same_digits(written, values))

    commas = notation.decimal == "," or notation.commas_seen
    return [name for name in _INFERRED if survives(name, text[:16]) and survives(name, text)]


def matches(text: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(text, rf"\A(?:{pattern})\z")


def text_bytes(text: pa.Array) -> NDArray[np.uint8]:
    """The bytes of all of the values of a string or binary array, end to end, without a copy."""
    _, offsets, data = text.buffers()
    if not len(text) or data is None:
        return np.empty(0, np.uint8)
    ends = np.frombuffer(offsets, np.int32, len(text) + 1, text.offset * 4)
    return np.frombuffer(data, np.uint8, ends[-1] - ends[0], ends[0])


def _arrow_agrees(target: pa.DataType, notation: Notation) -> bool:
    if pa.types.is_temporal(target):
        return not (notation.date_format or "").startswith("%Y-%d")
    if pa.types.is_decimal(target) or target == pa.float64():
        return notation.decimal == "." or not (notation.decimal or notation.commas_seen)
    return pa.types.is_integer(target)


def _cast_if_exact(text: pa.Array, target: pa.DataType) -> pa.Array | None:
    """Arrow's cast of the whole array, if a glance shows that none of its lenient readings came into play."""
    if pa.types.is_decimal(target):
        return None
    # Letters would let in hexadecimal, and exponents that overflow or underflow.
    if not pa.types.is_temporal(target) and text_bytes(text).max(initial=0) > ord("9"):
        return None
    try:
        values = text.cast(target)
    except pa.ArrowInvalid:
        return None
    if pa.types.is_integer(target) or values.null_count == len(values):
        return values
    lengths = pc.min_max(pc.binary_length(text))
    shortest, longest = lengths["min"].as_py(), lengths["max"].as_py()
    if pa.types.is_floating(target):
        return values if longest <= 15 or (longest <= 50 and pc.max(pc.abs(values)).as_py() < 1 << 53) else None
    # Arrow also takes an hour without minutes, and the year 0.
    has_minutes = pa.types.is_date(target) or shortest >= (20 if target.tz else 16)
    first, last = (pc.year(bound).as_py() for bound in pc.min_max(values).values())
    return values if has_minutes and first >= 1000 and last <= 9999 else None


def _plain_form(target: pa.DataType) -> str:
    if pa.types.is_integer(target):
        return rf"-?\d{{1,{len(str(1 << target.bit_width - 1)) - 1}}}"
    if pa.types.is_decimal(target):
        digits = target.precision - target.scale
        return (rf"-?\d{{1,{digits}}}" if digits else "-?0") + (rf"(\.\d{{1,{target.scale}}})?" if target.scale else "")
    return _PLAIN[target]


def _one_by_one(text: pa.Array, target: pa.DataType, notation: Notation) -> tuple[pa.Array, Mask | None]:
    encoded = text.dictionary_encode()
    values, misfits = [], np.zeros(len(encoded.dictionary), bool)
    for index, spelled in enumerate(encoded.dictionary.to_pylist()):
        try:
            values.append(read_value(spelled, target, notation))
        except ConversionError:
            values.append(None)
            misfits[index] = True
    converted = pa.array(values, target).take(encoded.indices)
    return converted, as_mask(pa.array(misfits).take(encoded.indices)) if misfits.any() else None


def _same_digits(text: pa.Array, values: pa.Array) -> bool:
    """A double keeps 15 digits. Longer text survives only if it is how that double prints."""
    long = as_mask(pc.greater(pc.binary_length(text), 15))
    pairs = zip(text.filter(long).to_pylist(), values.filter(long).to_pylist(), strict=True)
    return all(Decimal(spelled) == Decimal(repr(value)) for spelled, value in pairs)
