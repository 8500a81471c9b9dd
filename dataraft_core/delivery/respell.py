"""Rewriting a whole column from its notation to the plain spelling, by kernels. What does not fit becomes null."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.delivery.spelling import SPACES, amount_pattern

_SWAPPED = bytes.maketrans(b",.", b".,")
_IS_DIGIT_OR_POINT = np.isin(np.arange(256), list(b"0123456789."))
_GROUPED = rf"(?:\d{{1,40}}|[1-9]\d{{0,2}}(?:[,{SPACES}]\d{{3}}){{1,13}})(?:\.\d{{1,40}})?"
_PARTS = {"Y": r"[1-9]\d{3}", "m": r"\d\d?", "d": r"\d\d?", "H": r"\d\d", "M": r"\d\d", "S": r"[0-5]\d"}


def with_marks_swapped(text: pa.Array) -> pa.Array:
    """Exchange commas and points, which turns numbers with a decimal comma into those with a decimal point."""
    validity, offsets, data = text.buffers()
    swapped = pa.py_buffer(data.to_pybytes().translate(_SWAPPED))
    return pa.Array.from_buffers(pa.string(), len(text), [validity, offsets, swapped], offset=text.offset)


def bare_numbers(text: pa.Array, currency: str | None) -> pa.Array:
    """Respell amounts with a decimal point, such as `($1,036.47)`, as digits with a sign."""
    pattern = amount_pattern(_GROUPED, currency and re.escape(currency))
    text = pc.if_else(pc.match_substring_regex(text, rf"\A *(?:{pattern}) *\z"), text, None)
    if text.null_count == len(text):
        return text
    validity, offsets, data = text.buffers()
    ends = np.frombuffer(offsets, np.int32, text.offset + len(text) + 1)
    codes = np.frombuffer(data, np.uint8, ends[-1])
    kept = _IS_DIGIT_OR_POINT[codes]
    # What is dropped is a small part of the bytes, so its positions are quicker to count than all.
    new_ends = (ends - np.searchsorted(np.flatnonzero(~kept), ends)).astype(np.int32)
    buffers = [validity, pa.py_buffer(new_ends), pa.py_buffer(codes[kept])]
    digits = pa.Array.from_buffers(pa.string(), len(text), buffers, offset=text.offset)
    sign = pc.if_else(pc.match_substring_regex(text, "[-(\u2212]"), "-", "")
    return pc.binary_join_element_wise(sign, digits, "")


def iso_moments(text: pa.Array, date_format: str) -> pa.Array | None:
    """Respell the dates of a format, with any time of day after them. None unless the format is one of digits."""
    codes = re.findall("%(.?)", date_format)
    if sorted(codes) not in (sorted("Ymd"), sorted("YmdHM"), sorted("YmdHMS")) or re.search(r"\d", date_format):
        return None
    parts = _PARTS
    if re.search("%.%", date_format):
        parts = {code: digits.removesuffix("?") for code, digits in _PARTS.items()}
    pattern = re.sub("%(.)", lambda code: f"(?P<{code[1]}>{parts[code[1]]})", re.escape(date_format))
    if "H" not in codes:
        pattern += r"(?P<clock>(?: \d\d:\d\d(?::\d\d)?)?)"
    found = pc.extract_regex(text, rf"\A{pattern}\z")
    part = dict(zip(found.type.names, found.flatten(), strict=True))
    day = pc.binary_join_element_wise(
        part["Y"], pc.ascii_lpad(part["m"], 2, "0"), pc.ascii_lpad(part["d"], 2, "0"), "-"
    )
    if "H" not in codes:
        return pc.binary_join_element_wise(day, part["clock"], "")
    clock = pc.binary_join_element_wise(*(part[code] for code in "HMS" if code in part), ":")
    return pc.binary_join_element_wise(day, clock, " ")
