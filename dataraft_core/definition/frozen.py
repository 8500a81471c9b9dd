"""The base of every definition: frozen, validated on construction, and changed with `replace`."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NoReturn, Self, TypeVar

import pydantic

from dataraft_core.errors import DefinitionError, choices, refuse

K = TypeVar("K")
V = TypeVar("V")


class FrozenDict(dict[K, V]):
    """A dict that refuses changes and, unlike a mapping proxy, can be pickled."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("A definition is frozen. Use .replace(...) to get a changed copy.")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self))


def one_or_many(value: Any) -> Any:
    if value is None:
        return ()
    return tuple(value) if isinstance(value, list | tuple) else (value,)


def _not_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise DefinitionError("It is a share of rows, from 0 to 1, not true or false.")
    return value


Frozen = pydantic.AfterValidator(lambda mapping: FrozenDict(mapping))
Text = Annotated[str, pydantic.StringConstraints(pattern=r"\S")]
Names = Annotated[tuple[Text, ...], pydantic.BeforeValidator(one_or_many)]
Threshold = Annotated[float, pydantic.Field(ge=0, le=1), pydantic.BeforeValidator(_not_bool)]


class Definition:
    """Subclasses list their fields as in a dataclass, are decorated with `@definition`, and may override `problems`."""

    _stand_ins: ClassVar[Mapping[str, Any]] = {}
    """Harmless values for mistaken fields, or for their entries, so that `problems` can still judge the others."""

    if TYPE_CHECKING:
        __dataclass_fields__: ClassVar[dict[str, Any]]

        # Constructors take shorthands, so they accept more than the types of the fields.
        def __init__(self, *args: Any, **kwargs: Any) -> None: ...

    def __post_init__(self) -> None:
        refuse(self.problems())

    def problems(self) -> Iterator[str]:
        """Yield a message for each mistake that involves more than one field."""
        return iter(())

    def replace(self, **changes: Any) -> Self:
        """Make a changed copy, which is validated like a new definition.

        Args:
            **changes: The new values, by field name.

        Returns:
            The copy.

        Raises:
            DefinitionError: There is no such field, or the copy has a mistake.
        """
        return type(self)(**{field.name: getattr(self, field.name) for field in dataclasses.fields(self)} | changes)


D = TypeVar("D", bound=Definition)
_CONFIG = pydantic.ConfigDict(arbitrary_types_allowed=True, extra="forbid")


def definition(cls: type[D]) -> type[D]:
    """Make a frozen pydantic dataclass whose mistakes are raised as one `DefinitionError`."""
    made: Any = pydantic.dataclasses.dataclass(frozen=True, config=_CONFIG, repr="__repr__" not in vars(cls))(cls)
    validate: Callable[..., None] = made.__init__

    def mistakes(self: D, /, *args: Any, **kwargs: Any) -> Sequence[Mapping[str, Any]]:
        try:
            validate(self, *args, **kwargs)
        except pydantic.ValidationError as error:
            return error.errors()
        return ()

    @functools.wraps(validate)
    def construct(self: D, /, *args: Any, **kwargs: Any) -> None:
        found = mistakes(self, *args, **kwargs)
        if not found:
            return
        if mended := _mended(made, dict(zip(_fields(made), args, strict=False)) | kwargs, found):
            found = [*found, *(detail for detail in mistakes(self, **mended) if not detail["loc"])]
        raise DefinitionError(*(text for detail in found for text in _explain(made, detail)))

    made.__init__ = construct
    return made


def _fields(cls: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(cls)]


def _path(cls: Any, detail: Mapping[str, Any]) -> list[str]:
    """Where a mistake is. A positional argument goes by its field's name."""
    fields, path = _fields(cls), [str(step) for step in detail["loc"]]
    if path and path[0].isdigit() and int(path[0]) < len(fields):
        path[0] = fields[int(path[0])]
    return path


def _mended(cls: Any, given: dict[str, Any], details: Sequence[Mapping[str, Any]]) -> dict[str, Any] | None:
    """The arguments with a stand-in for each mistake, or None if one has no stand-in."""
    for path in (_path(cls, detail) for detail in details):
        if not path or path[0] not in cls._stand_ins:
            return None
        value, stand_in = given.get(path[0]), cls._stand_ins[path[0]]
        if len(path) > 1 and isinstance(value, Mapping):
            stand_in = {**value, path[1]: stand_in}
        given[path[0]] = stand_in
    return given


def _explain(cls: Any, detail: Mapping[str, Any]) -> Iterator[str]:
    path = _path(cls, detail)
    where = f"{cls.__name__} {'.'.join(path)}".strip()
    cause = detail.get("ctx", {}).get("error")
    if isinstance(cause, DefinitionError) and not path:
        yield from cause.problems
    elif isinstance(cause, DefinitionError):
        yield from (f"{where}: {problem}" for problem in cause.problems)
    elif detail["type"] == "unexpected_keyword_argument":
        yield f"{where}: there is no such option. The options are: {choices(_fields(cls))}."
    elif detail["type"] == "string_pattern_mismatch":
        yield f"{where}: must not be blank."
    else:
        yield f"{where}: {str(cause or detail['msg']).rstrip('.')}."
