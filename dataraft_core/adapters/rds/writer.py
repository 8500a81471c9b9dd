"""A table as an R data frame, with only those conversions that lose nothing. This module needs rdata."""

import gzip
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from rdata.conversion.to_r import ConverterFromPythonToR, build_r_object
from rdata.missing import R_FLOAT_NA
from rdata.parser import RObject, RObjectType
from rdata.unparser import UnparserXDR  # type: ignore[attr-defined]

from dataraft_core.definition.types import is_number, type_name
from dataraft_core.delivery.convert import convert
from dataraft_core.delivery.pieces import as_mask, whole
from dataraft_core.delivery.text import text_bytes
from dataraft_core.errors import UnfitError

_INTEGER_NA = -(1 << 31)
_UTF8_STRING = 0x8009


def write_data_frame(table: pa.Table, path: Path) -> None:
    """Write a table as an `.rds` file. The vectors are built here, since rdata's conversion corrupts some values."""
    data = ConverterFromPythonToR(constructor_dict={pa.Table: _frame}).convert_to_r_data(table)
    with gzip.open(path, "wb", compresslevel=1) as file:
        _Unparser(file).unparse_r_data(data)


def refuse_unfit(table: pa.Table) -> None:
    """Raise if R cannot hold every value exactly."""
    converter = ConverterFromPythonToR()
    for name in table.column_names:
        _vector(name, whole(table[name]), converter)


def _frame(table: pa.Table, converter: Any) -> RObject:
    vectors = [_vector(name, whole(table[name]), converter) for name in table.column_names]
    row_names = np.array([], np.int32)
    if table.num_rows:
        row_names = np.array([_INTEGER_NA, -table.num_rows], np.int32)
    attributes = {"names": np.array(table.column_names, object), "class": "data.frame", "row.names": row_names}
    return _classed(RObjectType.VEC, vectors, attributes, converter)


def _vector(name: str, values: pa.Array, converter: Any) -> RObject | pa.Array:
    """Convert a column to an R vector. Text stays an Arrow array, for `_Unparser`."""
    if values.type == pa.string():
        if pc.any(pc.match_substring(values, "\0")).as_py():
            raise UnfitError(f"R's strings cannot hold the NUL character, which {name} has.")
        return values
    if values.type == pa.bool_():
        return build_r_object(RObjectType.LGL, value=values.cast(pa.int32()).fill_null(_INTEGER_NA).to_numpy())
    if _fits_integer(values):
        return build_r_object(RObjectType.INT, value=values.cast(pa.int32()).fill_null(_INTEGER_NA).to_numpy())
    doubles = _doubles(name, values).to_numpy(zero_copy_only=False, writable=True)
    doubles[as_mask(values.is_null())] = R_FLOAT_NA
    if pa.types.is_timestamp(values.type):
        attributes = {"class": np.array(["POSIXct", "POSIXt"]), "tzone": "UTC"}
        return _classed(RObjectType.REAL, doubles, attributes, converter)
    if pa.types.is_date(values.type):
        return _classed(RObjectType.REAL, doubles, {"class": "Date"}, converter)
    return build_r_object(RObjectType.REAL, value=doubles)


def _classed(kind: RObjectType, value: Any, attributes: dict[str, Any], converter: Any) -> RObject:
    return build_r_object(kind, value=value, is_object=True, attributes=converter.convert_to_r_attributes(attributes))


class _Unparser(UnparserXDR):
    def unparse_r_object(self, obj: RObject | pa.Array) -> None:
        """Write an object, and all of a vector's strings at once. rdata's own way is a hundred times slower."""
        if isinstance(obj, RObject):
            super().unparse_r_object(obj)
        else:
            self.unparse_int(RObjectType.STR.value)
            self.unparse_int(len(obj))
            self.file.write(_serialized(obj))


def _serialized(strings: pa.Array) -> bytes:
    """Serialize each string as its flags, its length (-1 for NA) and its bytes."""
    heads = np.empty((len(strings), 2), ">i4")
    heads[:, 0], heads[:, 1] = _UTF8_STRING, pc.binary_length(strings).fill_null(-1).to_numpy()
    head = pa.Array.from_buffers(pa.binary(8), len(strings), [None, pa.py_buffer(heads.tobytes())]).cast(pa.binary())
    return text_bytes(pc.binary_join_element_wise(head, strings.fill_null("").cast(pa.binary()), b"")).tobytes()


def _fits_integer(values: pa.Array) -> bool:
    """Whether R's integers hold the values. They have 32 bits, and the smallest one means NA."""
    small = pa.types.is_signed_integer(values.type) and values.type.bit_width <= 32
    return small and pc.min(values).as_py() != _INTEGER_NA


def _doubles(name: str, values: pa.Array) -> pa.Array:
    """Convert to doubles: numbers as they are, dates as days and times as seconds."""
    if pa.types.is_date(values.type):
        return values.cast(pa.int32()).cast(pa.float64())
    if pa.types.is_timestamp(values.type):
        seconds, microseconds = np.divmod(values.cast(pa.int64()).fill_null(0).to_numpy(), 1_000_000)
        instants = seconds + microseconds / 1e6
        doubles, exact = pa.array(instants), np.array_equal(np.rint((instants - seconds) * 1e6), microseconds)
    elif is_number(values.type):
        doubles, invalid = convert(values, pa.float64())
        exact = invalid is None
    else:
        raise UnfitError(f"a data frame in R has no type for {name}, which is {type_name(values.type)}.")
    if not exact:
        raise UnfitError(f"{name} has more digits than R's numbers hold. Declare it as a string.")
    return doubles
