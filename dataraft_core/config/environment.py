"""`${NAME}` in a project file: filling it in from the environment, and keeping its value out of messages."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from dataraft_core.adapters.yamltext import Keys

_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)\}", re.ASCII)


@dataclass
class Environment:
    used: dict[str, str] = field(default_factory=dict, repr=False)
    """The name of the variable behind each value."""
    unset: list[tuple[Keys, str]] = field(default_factory=list)

    def fill(self, data: Any) -> Any:
        """Fill in each variable, as text that is never read as YAML. `$${NAME}` stands for the text `${NAME}`."""
        return _each_text(data, lambda text, keys: _VARIABLE.sub(lambda found: self._value(found, keys), text))

    def redact(self, text: str) -> str:
        """Return the text with `${NAME}` wherever a variable's value stands as a whole word."""
        if not self.used:
            return text
        values = "|".join(map(re.escape, sorted(self.used, key=len, reverse=True)))
        return re.sub(rf"(?<![^\W_])(?:{values})(?![^\W_])", lambda found: f"${{{self.used[found[0]]}}}", text)

    def _value(self, found: re.Match[str], keys: Keys) -> str:
        escaped, name = found.groups()
        if escaped:
            return found[0][1:]
        # An empty value would turn `${ROOT}/lake` into a folder at the top of the disk.
        if not (value := os.environ.get(name)):
            self.unset.append((keys, name))
            return found[0]
        # Redacting a value as short as `1` would garble counts and hide nothing.
        if len(value) > 3:
            self.used |= {value: name, repr(value)[1:-1]: name}
        return value


def escaped(data: Any) -> Any:
    """Return data that `fill` turns back into this data."""
    return _each_text(data, lambda text, _: re.sub(r"\$\{[A-Za-z_]\w*\}", r"$\g<0>", text, flags=re.ASCII))


def _each_text(data: Any, change: Callable[[str, Keys], str], keys: Keys = ()) -> Any:
    """Return the data with `change(text, keys)` in place of each text."""
    if isinstance(data, dict):
        return {key: _each_text(item, change, (*keys, key)) for key, item in data.items()}
    if isinstance(data, list):
        return [_each_text(item, change, (*keys, number)) for number, item in enumerate(data)]
    return change(str(data), keys) if isinstance(data, str) else data
