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

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BeforeValidator, NonNegativeInt, StrictBool

from dataraft_core.definition.frozen import Definition, Frozen, FrozenDict, Names, Text, definition
from dataraft_core.definition.types import arrow_type, declared_type, is_list, is_number
from dataraft_core.errors import choices

TypeName = Annotated[str, BeforeValidator(declared_type)]


@definition
class Column(Definition):
    """One column's type and constraints. Nulls fail only `required`; bounds are inclusive.

    Attributes:
        type: A name such as `int64`, `decimal(18,2)` or `list<string>`, or a Python or Arrow type.
        required: Whether the column must be there, with no null.
        min: The smallest value.
        max: The largest value.
        allowed: The only values that may occur.
        pattern: A regular expression in RE2 syntax, which must match the whole string.
        min_length: The fewest characters of a string, bytes of a binary value or items of a list.
        max_length: The most of them.
        unique: Whether no two rows may have the same value.
        description: What the column means, for people.
        aliases: Other names under which it may be delivered. The table keeps its own name.

    Raises:
        DefinitionError: There is no such type, or a constraint does not suit it.
    """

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
    aliases: Names = ()

    _stand_ins = FrozenDict(required=True, allowed=None, pattern=None, min_length=None, max_length=None, unique=False)

    @property
    def arrow_type(self) -> pa.DataType:
        """The Arrow type that the column is published as."""
        return arrow_type(self.type)

    def value(self, declared: Any) -> Any:
        """Convert a declared bound or allowed value to the column's type.

        Args:
            declared: The value as it was written, such as `"2026-05-04"` for a date.

        Returns:
            A Python value of the column's type.

        Raises:
            ValueError: It is not a value of that type. `TypeError` and `ArithmeticError` mean the same.
        """
        return _typed(declared, self.arrow_type)

    @property
    def promises(self) -> dict[str, Any]:
        """The declared constraints as JSON-ready data, the same however they were spelled."""
        return dict(self._promises)

    @functools.cached_property
    def _promises(self) -> dict[str, Any]:
        found = {"type": self.type, "required": self.required}
        found |= {name: _spell(self.value(bound)) for name, bound in self._bounds.items()}
        if self.allowed is not None:
            found["allowed"] = sorted({_spell(self.value(item)) for item in self.allowed})
        rest = {"pattern": self.pattern, "min_length": self.min_length, "max_length": self.max_length}
        found |= {name: value for name, value in rest.items() if value is not None}
        if self.unique:
            found["unique"] = True
        return found

    @property
    def _bounds(self) -> dict[str, Any]:
        return {name: bound for name, bound in (("min", self.min), ("max", self.max)) if bound is not None}

    def problems(self) -> Iterator[str]:
        """Yield a message for each constraint that does not suit the type or another constraint."""
        declared = [*self._bounds.items(), *(("allowed", item) for item in self.allowed or ())]
        invalid = False
        for name, value in declared:
            try:
                self.value(value)
            except (ValueError, TypeError, ArithmeticError):
                invalid = True
                yield f"{name} {value!r} is not a value of type {self.type}."
        if not invalid and len(self._bounds) == 2 and self.value(self.min) > self.value(self.max):
            yield f"min {self.min!r} is above max {self.max!r}."
        if self.allowed == ():
            yield "allowed is empty, so no value could pass."
        if self.pattern is not None and self.type != "string":
            yield "pattern needs a string column."
        elif self.pattern is not None:
            yield from _pattern_problems(self.pattern)
        if (self.min_length, self.max_length) != (None, None):
            if self.type not in ("string", "binary") and not is_list(self.arrow_type):
                yield "min_length and max_length need a string, binary or list column."
            if self.max_length is not None and (self.min_length or 0) > self.max_length:
                yield f"min_length {self.min_length} is above max_length {self.max_length}."

    def __repr__(self) -> str:
        changed = [field.name for field in fields(self)[1:] if getattr(self, field.name) != field.default]
        options = "".join(f", {name}={getattr(self, name)!r}" for name in changed)
        return f"Column({self.type!r}{options})"


def _column(value: Any) -> Column:
    if isinstance(value, Mapping):
        return Column(**value)
    return value if isinstance(value, Column) else Column(value)


@definition
class Contract(Definition):
    """The columns of a product, by name, and the key that identifies a row.

    Attributes:
        columns: A `Column` for each name. A bare type is a required column.
        key: The required columns whose values no two rows may share.
        version: A label. A port refuses other promises under a version that it has seen.
        allow_extra: Whether undeclared columns pass through.
        allow_empty: Whether a delivery may have no rows.
        owner: Who answers for the contract.
        description: What the table holds, for people.

    Raises:
        DefinitionError: There is no column, two differ only by letter case, or the key is not of required columns.
    """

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
        """The declared columns as an Arrow schema."""
        return pa.schema([(name, column.arrow_type) for name, column in self.columns.items()])

    @property
    def aliases(self) -> dict[str, str]:
        """The column that each alias stands for, by the alias in lower case."""
        return {alias.casefold(): name for name, column in self.columns.items() for alias in column.aliases}

    @property
    def unique(self) -> Mapping[str, tuple[str, ...]]:
        """The column sets that no two rows may share, by the name of their check."""
        found: dict[str, tuple[str, ...]] = {"unique_key": self.key}
        found |= {f"unique:{name}": (name,) for name, column in self.columns.items() if column.unique}
        return FrozenDict({check: columns for check, columns in found.items() if columns})

    @property
    def promises(self) -> dict[str, Any]:
        """What the contract promises, as JSON-ready data with no prose and no version."""
        columns = {name: column.promises for name, column in self.columns.items()}
        flags = {"allow_extra": self.allow_extra, "allow_empty": self.allow_empty}
        return {"columns": columns, "key": sorted(self.key), **flags}

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of the promises. Prose, the version label and the order of columns play no part."""
        return hashlib.sha256(json.dumps(self.promises, sort_keys=True).encode()).hexdigest()

    def describe(self) -> dict[str, Any]:
        """Return the version, the fingerprint and the promises as JSON-ready data."""
        return {"version": self.version, "fingerprint": self.fingerprint, **self.promises, "key": list(self.key)}

    def problems(self) -> Iterator[str]:
        """Yield a message for each mistake in the names of the columns or in the key."""
        if not self.columns:
            yield "A contract needs at least one column."
        folded = Counter(name.casefold() for name in self.columns)
        if twins := [name for name in self.columns if folded[name.casefold()] > 1]:
            yield f"The columns {choices(twins)} differ only by letter case, which SQL cannot tell apart."
        aliases = [alias for column in self.columns.values() for alias in column.aliases]
        folded.update(alias.casefold() for alias in aliases)
        if taken := [alias for alias in dict.fromkeys(aliases) if folded[alias.casefold()] > 1]:
            yield f"The alias {choices(taken)} is also the name or an alias of a column."
        if len(set(self.key)) < len(self.key):
            yield "The key names a column twice."
        for name in self.key:
            if name not in self.columns:
                yield f"The key column {name!r} is not in the contract. The columns are: {choices(self.columns)}."
            elif not self.columns[name].required:
                yield f"The key column {name!r} must be required."


@functools.cache
def _pattern_problems(pattern: str) -> tuple[str, ...]:
    try:
        for form in (pattern, rf"\A(?:{pattern})\z"):
            pc.match_substring_regex(pa.nulls(1, pa.string()), form)
    except pa.ArrowInvalid as error:
        return (f"pattern {pattern!r} is not RE2 syntax, which has no lookaround or backreferences ({error}).",)
    return ()


def _typed(value: Any, arrow: pa.DataType) -> Any:
    """Convert a declared value. The usual types do without Arrow, which would import pandas for it."""
    if arrow == pa.string() and isinstance(value, str):
        # This raises for half of a surrogate pair, and makes a plain string of an enum's member.
        return value.encode().decode()
    if pa.types.is_date(arrow):
        return datetime.date.fromisoformat(str(value))
    if is_number(arrow):
        value = decimal.Decimal(str(value))
        if value.is_nan():
            raise ValueError(value)
        if pa.types.is_integer(arrow):
            limits = np.iinfo(str(arrow))
            if not limits.min <= value <= limits.max or value != int(value):
                raise ValueError(value)
            return int(value)
        if arrow == pa.float64():
            return float(value)
        if pa.types.is_floating(arrow):
            value = float(value)
    elif pa.types.is_timestamp(arrow):
        value = datetime.datetime.fromisoformat(str(value))
        if (value.tzinfo is None) != (arrow.tz is None):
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
