"""The types of a text file's columns that nothing declares. A column gets one only if all of its values survive it."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.definition.types import SCALARS
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.notation import settle
from dataraft_core.delivery.pieces import whole
from dataraft_core.delivery.spelling import Notation
from dataraft_core.delivery.text import COMMA_FLOAT, read_text, surviving_types


def inferred_types(delivery: Delivery, names: Sequence[str]) -> dict[str, pa.DataType]:
    origin = delivery.origin
    # In a file of commas, `"2,10"` is as likely to be a list.
    commas = origin.delimiter not in (",", None)

    def candidates(_: int, table: pa.Table) -> dict[str, list[str]]:
        filled = (name for name in names if table[name].null_count < table.num_rows)
        return {name: surviving_types(whole(table[name]), origin.notation_of(name), commas) for name in filled}

    survivors: dict[str, list[str]] = {}
    for found in delivery.map(candidates, names):
        for name, kinds in found.items():
            survivors[name] = [kind for kind in kinds if kind in survivors.get(name, kinds)]
    best = {name: kinds[0] for name, kinds in survivors.items() if kinds}
    types = {name: pa.float64() if kind == COMMA_FLOAT else SCALARS[kind] for name, kind in best.items()}
    floats = {name: arrow for name, arrow in types.items() if arrow == pa.float64()}
    for name, notation in settle(delivery, floats).items():
        if notation.commas_seen or _has_two_spellings(delivery, name, notation):
            del types[name]
    return types


def _has_two_spellings(delivery: Delivery, name: str, notation: Notation) -> bool:
    """Return whether two texts would become one number, as the codes `250.1` and `250.10` would."""

    def padded(_: int, table: pa.Table) -> pa.Array:
        text = whole(table.column(0))
        text = text.filter(pc.ends_with(text, "0"))
        return text.filter(pc.match_substring_regex(text, r"[.,]\d*0\z")).unique()

    spellings = pa.concat_arrays(list(delivery.map(padded, [name]))).unique()
    values = read_text(spellings, pa.float64(), notation)[0]
    if len(values.unique()) < len(spellings):
        return True
    shortest = pc.utf8_rtrim(pc.utf8_rtrim(spellings, "0"), ".,")

    def has_shorter(_: int, table: pa.Table) -> bool:
        return bool(pc.any(pc.is_in(table.column(0), shortest)).as_py())

    return len(spellings) > 0 and any(delivery.map(has_shorter, [name]))
