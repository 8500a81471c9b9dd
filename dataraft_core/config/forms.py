"""Deriving the YAML form of a definition from its dataclass, so that no field and no validation is written twice.

A form is a pydantic type. It takes a mapping from the file and gives the finished definition.
"""

import dataclasses
import inspect
import typing
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, NotRequired, Union, cast

import pydantic
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError
from typing_extensions import TypedDict

from dataraft_core.definition.frozen import Text, one_or_many
from dataraft_core.errors import DefinitionError, choices

_CONFIG = pydantic.ConfigDict(extra="forbid", coerce_numbers_to_str=True)
_PLAINER = {
    "missing": "is required.",
    "dict_type": "must be a mapping of names to values.",
    "string_type": "must be text. Put it in quotes.",
    "string_pattern_mismatch": "must not be blank.",
    "bool_type": "must be true or false.",
    "tuple_type": "must be a list, such as [a, b].",
}


@dataclass(frozen=True)
class Form:
    """The YAML form of a definition. `build` gets the validated values and the reader of the file."""

    name: str
    about: str
    fields: Mapping[str, Any]
    build: Callable[[dict[str, Any], Any], Any]

    @classmethod
    def of(cls, kind: Any, key: str | None = None, without: Collection[str] = (), **types: Any) -> "Form":
        """A definition's form. `key` renames its first field, and `types` stand in for those of some fields."""
        hints = typing.get_type_hints(kind, include_extras=True)
        first, fields = dataclasses.fields(kind)[0].name, {}
        for field in dataclasses.fields(kind):
            if field.name in without:
                continue
            name = key if key and field.name == first else field.name
            hint = types.get(name, hints[field.name])
            if isinstance(field.default, str | int):
                hint = Annotated[hint, pydantic.Field(json_schema_extra={"default": field.default})]
            if name != key and not (field.default is field.default_factory is dataclasses.MISSING):
                hint = NotRequired[hint]
            fields[name] = hint

        def build(values: dict[str, Any], _: Any) -> Any:
            if key:
                return kind(values.pop(key), **values)
            return kind(**values)

        return cls(kind.__name__, " ".join((inspect.getdoc(kind) or "").split("\n\n")[0].split()), fields, build)

    def building(self, build: Callable[[dict[str, Any], Any], Any], name: str | None = None, **optional: Any) -> "Form":
        """This form with another way to build, and with more optional fields."""
        fields = {**self.fields, **{key: NotRequired[hint] for key, hint in optional.items()}}
        return Form(name or self.name, self.about, fields, build)

    @property
    def key(self) -> str:
        """The first field, which tells this form from the others that may stand in its place."""
        return next(iter(self.fields))

    @property
    def type(self) -> Any:
        shape = cast(Any, TypedDict)(self.name, dict(self.fields))
        shape.__doc__, shape.__pydantic_config__ = self.about, _CONFIG
        return Annotated[shape, pydantic.WrapValidator(self._validate)]

    def _validate(self, data: Any, validate: Callable[[Any], Any], info: pydantic.ValidationInfo) -> Any:
        try:
            return self.build(validate(data), info.context)
        except pydantic.ValidationError as error:
            problems = [(detail["loc"], text) for detail in error.errors() for text in explained(detail, self.fields)]
        except DefinitionError as error:
            problems = [((), text) for text in error.problems]
        details = [
            InitErrorDetails(type=PydanticCustomError("explained", "{text}", {"text": text}), loc=loc, input=None)
            for loc, text in problems
        ]
        raise pydantic.ValidationError.from_exception_data(self.name, details)


def one_of(*forms: Form, text: Any = None, text_is: str = "") -> Any:
    """Return the type of a mapping with the key of one of the forms or, if a `text` type is given, of plain text."""

    def tag(data: Any) -> str | None:
        if isinstance(data, dict):
            return next((f"<{form.key}>" for form in forms if form.key in data or len(forms) == 1), None)
        return "<text>" if text and isinstance(data, str) else None

    members = {f"<{form.key}>": form.type for form in forms}
    expected = f"a mapping with the key {forms[0].key}"
    if len(forms) > 1:
        expected = f"a mapping with one of the keys {choices(form.key for form in forms)}"
    if text:
        members["<text>"] = text
        expected = f"{text_is}, or {expected}"
    return _union(members, tag, expected)


def named(part: Any, name: Any = Text) -> Any:
    return dict[name, part]


def several(part: Any) -> Any:
    """A list, or its one member."""
    return Annotated[tuple[part, ...], pydantic.BeforeValidator(one_or_many)]


def one_or_list(part: Any) -> Any:
    """One thing, or a list of them. Unlike with `several`, the place of a mistake in a lone one has no number."""
    members = {"<one>": part, "<list>": tuple[part, ...]}
    return _union(members, lambda data: "<list>" if isinstance(data, list) else "<one>", "one, or a list")


def or_text(mapping: Any, text: Any, expected: str) -> Any:
    """A mapping, or the text that is short for one."""
    tags: dict[type, str] = {dict: "<mapping>", str: "<text>"}
    return _union({"<mapping>": mapping, "<text>": text}, lambda data: tags.get(type(data)), expected)


def _union(members: Mapping[str, Any], tag: Callable[[Any], str | None], expected: str) -> Any:
    """Return a union whose member `tag` chooses. Tags are in angle brackets, so that `keys_of` can leave them out."""
    choice = pydantic.Discriminator(tag, custom_error_type="explained", custom_error_message=f"must be {expected}.")
    tagged = tuple(Annotated[member, pydantic.Tag(name)] for name, member in members.items())
    return Annotated[Union[tagged], choice]  # noqa: UP007


def explained(detail: ErrorDetails, options: Collection[str] = ()) -> Iterator[str]:
    cause = detail.get("ctx", {}).get("error")
    if isinstance(cause, DefinitionError):
        yield from cause.problems
    elif detail["type"] == "extra_forbidden":
        yield f"there is no such option. The options are: {choices(options)}."
    elif detail["type"] == "explained":
        yield detail["msg"]
    else:
        yield _PLAINER.get(detail["type"]) or f"{str(cause or detail['msg']).removeprefix('Input ').rstrip('.')}."


def keys_of(detail: ErrorDetails) -> tuple[str | int, ...]:
    """Where in the data a problem is, without the steps that pydantic adds for the members of a union."""
    return tuple(step for step in detail["loc"] if not (isinstance(step, str) and step[:1] + step[-1:] in ("<>", "[]")))
