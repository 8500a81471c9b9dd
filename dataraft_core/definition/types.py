"""Column types: their names in a contract, and the Arrow types that they stand for."""

import datetime
import decimal
import functools
import re
from typing import Any

import pyarrow as pa

from dataraft_core.errors import DefinitionError, choices

SCALARS = {
    "string": pa.string(),
    "bool": pa.bool_(),
    "int8": pa.int8(),
    "int16": pa.int16(),
    "int32": pa.int32(),
    "int64": pa.int64(),
    "float32": pa.float32(),
    "float64": pa.float64(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
    "binary": pa.binary(),
}
_NAMES = {arrow: name for name, arrow in SCALARS.items()}
_PYTHON: dict[type, str] = {
    str: "string",
    bool: "bool",
    int: "int64",
    float: "float64",
    bytes: "binary",
    datetime.date: "date",
    datetime.datetime: "timestamp",
}
_WIDER = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
    pa.date64(): pa.date32(),
    pa.null(): pa.string(),
    pa.large_string(): pa.string(),
    pa.string_view(): pa.string(),
    pa.large_binary(): pa.binary(),
    pa.binary_view(): pa.binary(),
}
_TOKEN = re.compile(r'"(?:[^"]|"")*"|decimal\s*\([^)]*\)|\w+|\S')


def declared_type(value: Any) -> str:
    """The contract's name for a type that was given as a name, a Python type or an Arrow type."""
    if isinstance(value, pa.DataType):
        value = type_name(storable(value))
    elif getattr(value, "__origin__", None) is list:
        value = f"list<{declared_type(value.__args__[0])}>"
    elif value is decimal.Decimal:
        raise DefinitionError("A decimal needs its precision and scale, such as 'decimal(18,2)'.")
    elif isinstance(value, type):
        value = _PYTHON.get(value, value.__name__)
    return type_name(arrow_type(str(value)))


@functools.cache
def arrow_type(name: str) -> pa.DataType:
    tokens = _TOKEN.findall(name)[::-1]
    try:
        parsed = _parse(tokens)
        if not tokens:
            return parsed
    except (KeyError, IndexError, ValueError):
        pass
    known = [*SCALARS, "decimal(p,s) with s <= p <= 38", "list<type>", "struct<name: type, ...>"]
    raise DefinitionError(f"There is no type {name!r}. The types are: {choices(known)}.")


def type_name(arrow: pa.DataType) -> str:
    if pa.types.is_decimal128(arrow):
        return f"decimal({arrow.precision},{arrow.scale})"
    if pa.types.is_list(arrow):
        return f"list<{type_name(arrow.value_type)}>"
    if pa.types.is_struct(arrow):
        fields = ", ".join(f"{_field_name(field.name)}: {type_name(field.type)}" for field in arrow)
        return f"struct<{fields}>"
    return _NAMES.get(arrow) or str(arrow)


def storable(arrow: pa.DataType) -> pa.DataType:
    """The type that a column is published as when nothing is declared: the nearest one that a contract could name."""
    if pa.types.is_dictionary(arrow):
        return storable(arrow.value_type)
    if pa.types.is_timestamp(arrow):
        return SCALARS["timestamptz" if arrow.tz else "timestamp"]
    if pa.types.is_decimal(arrow) and 0 <= arrow.scale <= arrow.precision <= 38:
        return pa.decimal128(arrow.precision, arrow.scale)
    if pa.types.is_fixed_size_binary(arrow):
        return pa.binary()
    if has_usual_text(arrow):
        return pa.string()
    if is_list(arrow):
        return pa.list_(storable(arrow.value_type))
    if pa.types.is_struct(arrow):
        return pa.struct([(field.name, storable(field.type)) for field in arrow])
    return _WIDER.get(arrow, arrow)


def widens(old: pa.DataType, new: pa.DataType) -> bool:
    """Whether `new` is another type of number, or a list or struct of such, that holds every value of `old` exactly."""
    if old == new:
        return False
    if pa.types.is_list(old) and pa.types.is_list(new):
        return widens(old.value_type, new.value_type)
    if pa.types.is_struct(old) and pa.types.is_struct(new) and old.names == new.names:
        return all(a.type == b.type or widens(a.type, b.type) for a, b in zip(old, new, strict=True))
    if pa.types.is_decimal(old) and pa.types.is_decimal(new):
        return new.scale >= old.scale and new.precision - new.scale >= old.precision - old.scale
    if pa.types.is_signed_integer(old):
        if pa.types.is_decimal(new):
            return new.precision - new.scale >= len(str(1 << (old.bit_width - 1)))
        return (pa.types.is_signed_integer(new) or pa.types.is_floating(new)) and new.bit_width > old.bit_width
    return old == pa.float32() and new == pa.float64()


def has_usual_text(arrow: pa.DataType) -> bool:
    """Whether it is a time of day, a UUID, a duration or an interval. A contract has those as strings."""
    return pa.types.is_time(arrow) or pa.types.is_duration(arrow) or pa.types.is_interval(arrow) or arrow == pa.uuid()


def is_text(arrow: pa.DataType) -> bool:
    if pa.types.is_dictionary(arrow):
        return is_text(arrow.value_type)
    return arrow in (pa.string(), pa.large_string(), pa.string_view())


def is_list(arrow: pa.DataType) -> bool:
    return pa.types.is_list(arrow) or pa.types.is_large_list(arrow) or pa.types.is_fixed_size_list(arrow)


def is_number(arrow: pa.DataType) -> bool:
    return pa.types.is_integer(arrow) or pa.types.is_floating(arrow) or pa.types.is_decimal(arrow)


def _parse(tokens: list[str]) -> pa.DataType:
    """Consume one type from the end of `tokens`."""

    def take(*expected: str) -> str:
        return expected[expected.index(tokens.pop())]

    word = tokens.pop()
    if match := re.fullmatch(r"decimal\s*\(\s*(\d+)\s*,\s*(\d+)\s*\)", word):
        precision, scale = map(int, match.groups())
        if scale > precision:
            raise ValueError(word)
        return pa.decimal128(precision, scale)
    if word == "list":
        _, item, _ = take("<"), _parse(tokens), take(">")
        return pa.list_(item)
    if word == "struct":
        fields, mark = [], take("<")
        while mark != ">":
            name, _, item, mark = tokens.pop(), take(":"), _parse(tokens), take(",", ">")
            if name.startswith('"'):
                name = name[1:-1].replace('""', '"')
            fields.append((name, item))
        return pa.struct(fields)
    return SCALARS[word]


def _field_name(name: str) -> str:
    return name if re.fullmatch(r"\w+", name) else '"' + name.replace('"', '""') + '"'
