"""Text that a spreadsheet would calculate when it opens a CSV file, whether or not it is in quotes."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.delivery.pieces import Mask, as_mask, whole

_START = r"^\s*[-=+@]"
_HARMLESS = (
    r"[-=+@\s]*",  # Only signs, such as a dash for no value.
    r"[-+][\d\s().,:'/-]+((?i:x|ext\.?) ?\d+)?",  # A number, a duration or a telephone number.
    r"[-+]\p{Sc}? ?[\d.,]+(?i:e[-+]?\d+)? ?[%°\p{Sc}\pL]{0,4}",  # A number with an exponent, a currency or a unit.
)
_MAY_START = np.isin(np.arange(256), list(b"-=+@ \t\r\n\f"))


def formulas_in(text: pa.Array) -> Mask | None:
    """Find the strings that are formulas. Returns None if there is none."""
    if not _may_have_any(text):
        return None
    harmless = pc.match_substring_regex(text, rf"^\s*({'|'.join(_HARMLESS)})\s*$")
    found = as_mask(pc.and_not(pc.match_substring_regex(text, _START), harmless))
    return found if found.any() else None


def escaped(text: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Put an apostrophe before each formula, which makes it text."""
    text = whole(text)
    found = formulas_in(text)
    if found is None:
        return text
    return pc.if_else(found, pc.binary_join_element_wise("'", text, ""), text)


def _may_have_any(text: pa.Array) -> bool:
    """Look at the first byte of each string, which is far quicker than a pattern and as a rule settles it."""
    _, offsets, data = text.buffers()
    if not len(text) or not data:
        return False
    starts = np.frombuffer(offsets, np.int32, len(text), 4 * text.offset)
    return bool(_MAY_START.take(np.frombuffer(data, np.uint8).take(starts, mode="clip")).any())
