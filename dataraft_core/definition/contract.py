"""What a product promises about its columns."""

import datetime
import decimal
import functools
import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, fields
from typing import Annotated, Any

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BeforeValidator, NonNegativeInt, StrictBool

from dataraft_core.definition.frozen import Definition, Frozen, FrozenDict, Names, Text, definition
from dataraft_core.definition.types import arrow_type, declared_type, is_list, is_number
from dataraft_core.errors import choices

TypeName = Annotated[str, BeforeValidator(declared_type)]


@definition
class Column(Definition):
    """One column's type and constraints. Nulls fail only `required`; bounds are inclusive."""

    type: TypeName
    required: StrictBool = True
    _: KW_ONLY
    min: Any = None
    max: Any = None
    allowed: tuple[Any, ...] | None = None
    pattern: str | None = None
    min_length: NonNegativeInt | None = None
    max_length: NonNegativeInt | None = None
    unique: StrictBool = False
    description: str | None = None

    _stand_ins = FrozenDict(required=True, allowed=None, pattern=None, min_length=None, max_length=None, unique=False)

    @property
    def arrow_type(self) -> pa.DataType:
        return arrow_type(self.type)

    def value(self, declared: Any) -> Any:
        """A declared bound or allowed value as a Python value of the column's type. Raises if it does not fit."""
        return _typed(declared, self.arrow_type)

    @property
    def promises(self) -> dict[str, Any]:
        """The declared constraints as JSON-ready data, the same however they were spelled."""
        found = {"type": self.type, "required": self.required}
        found |= {name: _spell(self.value(bound)) for name, bound in self._bounds.items()}
        if self.allowed is not None:
            found["allowed"] = sorted({_spell(self.value(item)) for item in self.allowed})
        rest = {"pattern": self.pattern, "min_length": self.min_length, "max_length": self.max_length}
        found |= {name: value for name, value in rest.items() if value is not None}
        return found | ({"unique": True} if self.unique else {})

    @property
    def _bounds(self) -> dict[str, Any]:
        return {name: bound for name, bound in (("min", self.min), ("max", self.max)) if bound is not None}

    def problems(self) -> Iterator[str]:
        arrow = self.arrow_type
        declared = [*self._bounds.items(), *(("allowed", item) for item in self.allowed or ())]
        misfits = [
            f"{name} {value!r} is not a value of type {self.type}." for name, value in declared if not self._fits(value)
        ]
        yield from misfits
        if not misfits and len(self._bounds) == 2 and self.value(self.min) > self.value(self.max):
            yield f"min {self.min!r} is above max {self.max!r}."
        if self.allowed == ():
            yield "allowed is empty, so no value could pass."
        if self.pattern is not None:
            yield from _pattern_problems(self.pattern) if self.type == "string" else ["pattern needs a string column."]
        if (self.min_length, self.max_length) != (None, None):
            if self.type not in ("string", "binary") and not is_list(arrow):
                yield "min_length and max_length need a string, binary or list column."
            if self.max_length is not None and (self.min_length or 0) > self.max_length:
                yield f"min_length {self.min_length} is above max_length {self.max_length}."

    def _fits(self, declared: Any) -> bool:
        try:
            self.value(declared)
        except (ValueError, TypeError, ArithmeticError):
            return False
        return True

    def __repr__(self) -> str:
        changed = [field.name for field in fields(self)[1:] if getattr(self, field.name) != field.default]
        return f"Column({', '.join([repr(self.type), *(f'{name}={getattr(self, name)!r}' for name in changed)])})"


def _column(value: Any) -> Column:
    return value if isinstance(value, Column) else Column(**value) if isinstance(value, Mapping) else Column(value)


@definition
class Contract(Definition):
    """The columns of a product, by name, and the key that identifies a row."""

    columns: Annotated[Mapping[Text, Annotated[Column, BeforeValidator(_column)]], Frozen]
    key: Names = ()
    version: Text | None = None
    _: KW_ONLY
    allow_extra: StrictBool = False
    allow_empty: StrictBool = False
    owner: str | None = None
    description: str | None = None

    _stand_ins = FrozenDict(columns="string", key=(), version=None, allow_extra=False, allow_empty=False)

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([(name, column.arrow_type) for name, column in self.columns.items()])

    @property
    def unique(self) -> Mapping[str, tuple[str, ...]]:
        """The column sets that no two rows may share, by the name of their check."""
        found = {f"unique:{name}": (name,) for name, column in self.columns.items() if column.unique}
        return FrozenDict(({"unique_key": self.key} if self.key else {}) | found)

    @property
    def promises(self) -> dict[str, Any]:
        columns = {name: column.promises for name, column in self.columns.items()}
        flags = {"allow_extra": self.allow_extra, "allow_empty": self.allow_empty}
        return {"columns": columns, "key": sorted(self.key), **flags}

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of the promises. Prose, the version label and the order of columns play no part."""
        return hashlib.sha256(json.dumps(self.promises, sort_keys=True).encode()).hexdigest()

    def describe(self) -> dict[str, Any]:
        return {"version": self.version, "fingerprint": self.fingerprint, **self.promises, "key": list(self.key)}

    def problems(self) -> Iterator[str]:
        if not self.columns:
            yield "A contract needs at least one column."
        folded = Counter(name.casefold() for name in self.columns)
        if twins := [name for name in self.columns if folded[name.casefold()] > 1]:
            yield f"The columns {choices(twins)} differ only by letter case, which SQL cannot tell apart."
        if len(set(self.key)) < len(self.key):
            yield "The key names a column twice."
        for name in self.key:
            if name not in self.columns:
                yield f"The key column {name!r} is not in the contract. The columns are: {choices(self.columns)}."
            elif not self.columns[name].required:
                yield f"The key column {name!r} must be required."


def whole_match(pattern: str) -> str:
    return rf"\A(?:{pattern})\z"


@functools.cache
def _pattern_problems(pattern: str) -> tuple[str, ...]:
    try:
        for form in (pattern, whole_match(pattern)):
            pc.match_substring_regex(pa.nulls(1, pa.string()), form)
    except pa.ArrowInvalid as error:
        return (f"pattern {pattern!r} is not RE2 syntax, which has no lookaround or backreferences ({error}).",)
    return ()


def _typed(value: Any, arrow: pa.DataType) -> Any:
    if is_number(arrow):
        number = decimal.Decimal(str(value))
        if number.is_nan() or (pa.types.is_integer(arrow) and number != int(number)):
            raise ValueError(value)
        value = int(number) if pa.types.is_integer(arrow) else float(number) if pa.types.is_floating(arrow) else number
    elif pa.types.is_temporal(arrow):
        kind = datetime.date if pa.types.is_date(arrow) else datetime.datetime
        value = kind.fromisoformat(str(value))
        if isinstance(value, datetime.datetime) and (value.tzinfo is None) != (arrow.tz is None):
            raise ValueError(value)
    elif pa.types.is_boolean(arrow):
        value = {"true": True, "false": False}.get(value, value)
    elif pa.types.is_nested(arrow) or not isinstance(value, str | bytes):
        raise TypeError(value)
    return pa.scalar(value, arrow).as_py()


def _spell(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value.isoformat() if isinstance(value, datetime.date) else str(value)
