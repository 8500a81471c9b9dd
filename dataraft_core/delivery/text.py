"""Reading whole columns of text. Arrow's casts are fast but not exact, so they only get text that they read rightly."""

import string
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dataraft_core.definition.types import SCALARS
from dataraft_core.delivery.pieces import Mask, as_mask
from dataraft_core.delivery.respell import bare_numbers, iso_moments, with_marks_swapped
from dataraft_core.delivery.spelling import Notation, read_value

Converted = tuple[pa.Array, Mask | None]
"""The values, with nulls in place of invalid cells, and where those are, if there are any."""

COMMA_FLOAT = "float64 with a decimal comma"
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


def read_text(text: pa.Array, target: pa.DataType, notation: Notation) -> Converted:
    """Return the values of a string array, with nulls where the text does not fit, and where that is."""
    if pa.types.is_boolean(target):
        return _one_by_one(text, target, notation)
    if pa.types.is_temporal(target) and notation.date_format:
        values = _moments(text, target, notation.date_format)
    elif pa.types.is_temporal(target):
        values = _plain_values(text, target)
    else:
        values = _numbers(text, target, notation)
    if values.null_count == text.null_count:
        return values, None
    odd = as_mask(values.is_null()) & as_mask(text.is_valid())
    invalid = np.zeros(len(text), bool)
    invalid[odd] = as_mask(pc.match_substring_regex(text.filter(odd), _hopeless(target, notation)))
    odd &= ~invalid
    others, odd_invalid = _one_by_one(text.filter(odd), target, notation)
    if odd_invalid is not None:
        invalid[odd] = odd_invalid
    return pc.replace_with_mask(values, odd, others), invalid if invalid.any() else None


def _hopeless(target: pa.DataType, notation: Notation) -> str:
    """Return a pattern for text that cannot be of a type, which spares a whole wrong column its way through Python."""
    if pa.types.is_temporal(target):
        return r"\A[a-zA-Z][a-zA-Z _@.-]*\z"
    allowed = f"e{notation.currency or ''}{'nanfinity' if pa.types.is_floating(target) else ''}".lower()
    letters = "".join(letter for letter in string.ascii_letters if letter.lower() not in allowed)
    fraction = r"|\A-?\d+\.\d?[1-9]\z" if pa.types.is_integer(target) else ""
    return f"[{letters}]{fraction}"


def read_each(values: pa.Array, read: Callable[[Any], Any], target: pa.DataType) -> Converted:
    """Convert value by value. One for which `read` raises `ValueError` is invalid."""
    converted, invalid = [None] * len(values), np.zeros(len(values), bool)
    for index, value in enumerate(values.to_pylist()):
        try:
            if value is not None:
                converted[index] = read(value)
        except (ValueError, RecursionError):
            invalid[index] = True
    return pa.array(converted, target), invalid if invalid.any() else None


def surviving_types(text: pa.Array, notation: Notation, commas: bool) -> list[str]:
    """Return the types, best first, that hold every value without losing anything of it, such as a leading zero.

    With `commas`, numbers may have a decimal comma, and `COMMA_FLOAT` is among the types if they do.
    """

    def survives(name: str, text: pa.Array) -> bool:
        if name == COMMA_FLOAT:
            return survives("float64", with_marks_swapped(text))
        form, target = _INFERRED[name], SCALARS[name]
        if notation.date_format and pa.types.is_temporal(target):
            form = r".*\d.*"
        if not pc.all(matches(text, form), min_count=0).as_py():
            return False
        values, invalid = read_text(text, target, Notation(".", notation.date_format))
        return invalid is None and (name != "float64" or _same_digits(text, values))

    names = [name for name in _INFERRED if name != "float64" or notation.decimal != ","]
    if notation.decimal == "," or (commas and not notation.decimal):
        names.insert(names.index("bool"), COMMA_FLOAT)
    return [name for name in names if survives(name, text[:16]) and survives(name, text)]


def matches(text: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(text, rf"\A(?:{pattern})\z")


def text_bytes(text: pa.Array) -> NDArray[np.uint8]:
    """The bytes of all of the values of a string or binary array, end to end, without a copy."""
    _, offsets, data = text.buffers()
    if not len(text) or data is None:
        return np.empty(0, np.uint8)
    ends = np.frombuffer(offsets, np.int32, len(text) + 1, text.offset * 4)
    return np.frombuffer(data, np.uint8, ends[-1] - ends[0], ends[0])


def _numbers(text: pa.Array, target: pa.DataType, notation: Notation) -> pa.Array:
    """Return the numbers that kernels can read, and nulls for the rest."""
    if text.null_count == len(text) or target == pa.float32():
        return pa.nulls(len(text), target)
    if notation.decimal == ",":
        text = with_marks_swapped(text)
    elif notation.commas_seen and not notation.decimal:
        text = pc.if_else(pc.match_substring_regex(text, r"\.\d{3}\z"), None, text)
    values = _plain_values(text, target)
    if values.null_count == text.null_count or not (notation.decimal or notation.currency):
        return values
    decorated = values.is_null()
    if not notation.decimal:
        decorated = pc.and_not(decorated, pc.match_substring_regex(text, "[.,]").fill_null(True))
    amounts = _plain_values(bare_numbers(text.filter(decorated), notation.currency), target)
    return pc.replace_with_mask(values, decorated, amounts)


def _moments(text: pa.Array, target: pa.DataType, date_format: str) -> pa.Array:
    """Return the dates and times that kernels can read, and nulls for the rest. Each distinct one is read once."""
    encoded = text.dictionary_encode()
    respelled = iso_moments(encoded.dictionary, date_format)
    if respelled is None:
        return pa.nulls(len(text), target)
    if not date_format.startswith("%Y-%d"):
        respelled = pc.coalesce(respelled, encoded.dictionary)
    return _plain_values(respelled, target).take(encoded.indices)


def _plain_values(text: pa.Array, target: pa.DataType) -> pa.Array:
    """Return the values that are spelled plainly, and nulls for the rest."""
    if (values := _cast_if_exact(text, target)) is not None:
        return values
    plain = matches(text, _plain_form(target))
    if target == SCALARS["timestamptz"]:
        # An offset can carry the last day past the year 9999.
        plain = pc.and_not(plain, pc.starts_with(text, "9999-12-31"))
    try:
        return pc.if_else(plain, text, None).cast(target)
    except pa.ArrowInvalid:
        return pa.nulls(len(text), target)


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
    shortest, longest = (length.as_py() for length in pc.min_max(pc.binary_length(text)).values())
    if pa.types.is_floating(target):
        exact = longest <= 15 or (longest <= 50 and pc.max(pc.abs(values)).as_py() < 1 << 53)
    else:
        # Arrow also takes an hour without minutes, and the year 0.
        has_minutes = pa.types.is_date(target) or shortest >= (20 if target.tz else 16)
        first, last = (pc.year(bound).as_py() for bound in pc.min_max(values).values())
        exact = has_minutes and first >= 1000 and last <= 9999
    return values if exact else None


def _plain_form(target: pa.DataType) -> str:
    if pa.types.is_integer(target):
        return rf"-?\d{{1,{len(str(1 << target.bit_width - 1)) - 1}}}"
    if pa.types.is_decimal(target):
        digits = target.precision - target.scale
        form = rf"-?\d{{1,{digits}}}" if digits else "-?0"
        if target.scale:
            form += rf"(\.\d{{1,{target.scale}}})?"
        return form
    return _PLAIN[target]


def _one_by_one(text: pa.Array, target: pa.DataType, notation: Notation) -> Converted:
    """Read each distinct value once, in Python."""
    encoded = text.dictionary_encode()
    values, invalid = read_each(encoded.dictionary, lambda spelled: read_value(spelled, target, notation), target)
    if invalid is not None:
        invalid = as_mask(pa.array(invalid).take(encoded.indices))
    return values.take(encoded.indices), invalid


def _same_digits(text: pa.Array, values: pa.Array) -> bool:
    """Whether no digit was lost. A double keeps 15, so longer text survives only if it is how that double prints."""
    long = as_mask(pc.greater(pc.binary_length(text), 15))
    text, values = text.filter(long), values.filter(long)
    # Most were printed from a double, just as Arrow prints it.
    unlike = pc.not_equal(text, values.cast(pa.string()))
    pairs = zip(text.filter(unlike).to_pylist(), values.filter(unlike).to_pylist(), strict=True)
    return all(Decimal(spelled) == Decimal(repr(value)) for spelled, value in pairs)
