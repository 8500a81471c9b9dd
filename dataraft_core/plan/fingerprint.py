"""Short hashes that tell whether a product's definition is that with which a release was made."""

import dataclasses
import dis
import functools
import sysconfig
from collections.abc import Mapping
from datetime import date, timedelta
from decimal import Decimal
from enum import Enum
from re import Pattern
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from dataraft_core.definition.product import Product
from dataraft_core.definition.protocols import is_path
from dataraft_core.definition.rule import Reference, Rule
from dataraft_core.delivery.digest import digest_of
from dataraft_core.plan.describe import describe, describe_part, describe_partitioning

_PLAIN = (str, bytes, int, float, complex, Decimal, date, timedelta, Enum, Pattern, type(None), type(...))
_PLACES = ("path", "uri", "url", "address", "database", "project", "profiles_dir", "target", "capabilities")
"""A source's options that differ between the machines on which one definition is used."""
_FILLING = ("append", "extend", "add", "update", "setdefault", "pop", "clear")
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_DEEPEST = 12


def fingerprint(product: Product) -> dict[str, str]:
    """Return a hash of the `code` that makes a product's rows, and one of the `checks` that they must pass."""
    options = {name: reading.options for name, reading in product.readings.items()}
    inputs = [(name, _input(part), options.get(name)) for name, part in product.inputs.items()]
    code = (inputs, [_Walk().value(step) for step in product.transform], describe(product.changes))
    rules = [(name, _rule(rule)) for name, rule in product.rules.items()]
    checks = (describe(product.contract), rules, describe_partitioning(product), product.max_deleted)
    return {"code": digest_of(code, product.code_version)[:16], "checks": digest_of(checks)[:16]}


def _input(part: Any) -> Any:
    if isinstance(part, Product):
        # One with no ports may run in memory, and then has no release of its own to compare with.
        return part.id if part.outputs else [part.id, fingerprint(part)]
    if is_path(part):
        return "path"
    if isinstance(part, FunctionType | MethodType | functools.partial):
        return _Walk().value(part)
    described = describe_part(part)
    if described.get("kind") in ("release", "result"):
        return described.get("product")
    return _Walk().value({name: value for name, value in described.items() if name not in _PLACES})


def _rule(rule: Any) -> Any:
    if isinstance(rule, Rule):
        inputs = {name: _input(part) for name, part in rule.inputs.items()}
        return [_Walk().value(rule.check), rule.action, rule.threshold, rule.nulls, inputs]
    return describe(rule) | ({"to": _input(rule.to)} if isinstance(rule, Reference) else {})


@dataclasses.dataclass
class _Walk:
    """Follows a function through the constants and the user's own functions that it names."""

    _open: list[int] = dataclasses.field(default_factory=list)

    def value(self, value: Any) -> Any:
        if isinstance(value, _PLAIN):
            return repr(value)
        if id(value) in self._open or len(self._open) > _DEEPEST:
            return "..."
        self._open.append(id(value))
        try:
            return self._inside(value)
        finally:
            self._open.pop()

    def _inside(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return [self.value(item) for item in value]
        if type(value) in (set, frozenset):
            return sorted(str(self.value(item)) for item in value)
        if type(value) is dict:
            return [[self.value(key), self.value(item)] for key, item in value.items()]
        if isinstance(value, functools.partial):
            return self.value([value.func, value.args, value.keywords])
        if isinstance(value, MethodType):
            return [self.value(value.__func__), self.value(value.__self__)]
        if isinstance(value, CodeType):
            return [value.co_code.hex(), value.co_names, self.value(value.co_consts)]
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(wrapped := getattr(value, "__dict__", {}).get("__wrapped__"), FunctionType):
            return self._function(wrapped)
        return self._object(value)

    def _function(self, function: FunctionType) -> Any:
        code = function.__code__
        if _is_installed(code):
            return [function.__qualname__, self.value(getattr(function, "__wrapped__", None))]
        names, filled = _names_in(code)
        seen = {name: function.__globals__[name] for name in names if name in function.__globals__}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            try:
                seen[name] = cell.cell_contents
            except ValueError:
                continue
        for name, module in list(seen.items()):
            if isinstance(module, ModuleType) and not str(vars(module).get("__file__")).startswith(
                ("None", *_INSTALLED)
            ):
                seen[name] = {member: vars(module)[member] for member in names if member in vars(module)}
        named = {name: seen[name] for name in sorted(seen) if name not in filled}
        return self.value([code, function.__defaults__, function.__kwdefaults__, named])

    def _object(self, value: Any) -> Any:
        """An object of the user's own class is its methods and its attributes. Any other is only its type."""
        kind = value if isinstance(value, type) else type(value)
        if kind.__module__.startswith("pandera"):
            return _pandera(value)
        members: Mapping[str, Any] = {name: each for base in kind.__mro__[::-1] for name, each in vars(base).items()}
        methods = {name: each for name, each in members.items() if isinstance(each, FunctionType)}
        own = {name: each for name, each in methods.items() if not _is_installed(each.__code__)}
        if not own or kind.__module__.startswith("dataraft_"):
            return kind.__qualname__
        filled = {name for each in own.values() for name in _names_in(each.__code__)[1]}
        attributes = {} if value is kind else getattr(value, "__dict__", {})
        return self.value([own, {name: each for name, each in attributes.items() if name not in filled}])


def _pandera(schema: Any) -> Any:
    checks = [*getattr(schema, "checks", ())]
    checks += [check for column in getattr(schema, "columns", {}).values() for check in column.checks]
    return [str(getattr(schema, "dtypes", "")), [[str(check), _Walk().value(check._check_fn)] for check in checks]]


def _is_installed(code: CodeType) -> bool:
    return code.co_filename.startswith((*_INSTALLED, "<frozen"))


@functools.lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> tuple[list[str], set[str]]:
    """Return the names that some code uses, and those of the collections that it fills, which are no constants."""
    names, filled, previous = list(code.co_names), set[str](), None
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_METHOD", "LOAD_ATTR") and step.argval in _FILLING:
            filled.add(str(previous))
        previous = step.argval
    for inner in (constant for constant in code.co_consts if isinstance(constant, CodeType)):
        names += _names_in(inner)[0]
        filled |= _names_in(inner)[1]
    return names, filled
