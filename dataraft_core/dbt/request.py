"""What one build is asked to do."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dataraft_core.dbt.window import Window


@dataclass(frozen=True)
class Request:
    variables: Mapping[str, Any]
    """Those of the project."""
    window_vars: Sequence[str]
    selectors: Sequence[str] = ()
    """dbt's own `--select`, `--exclude` and `--selector`."""
    more_variables: Mapping[str, Any] = field(default_factory=dict)
    """Those of this build alone."""
    window: Window | None = None
    only: Collection[str] | None = None
    """The ids of the models and tests to run, if not all that the selectors match. A model brings its tests."""
    changed_only: bool = False
    full_refresh: bool = False
    may_pin: bool = True
    """Whether the lakes of the bound releases may be written, to keep those from being cleaned."""
    wait: float = 0
    """Seconds to wait for a source's table whose port has yet to be written."""

    @property
    def parsing_variables(self) -> dict[str, Any]:
        """All but the window's, so that one manifest serves every window."""
        return {**self.variables, **self.more_variables}

    @property
    def all_variables(self) -> dict[str, Any]:
        return self.parsing_variables | (self.window.variables(self.window_vars) if self.window else {})

    def options(self) -> list[str]:
        """Return the options of `dbt build`, other than those that select."""
        options = ["--no-fail-fast", *(self.window.arguments() if self.window and self.window.has_time else ())]
        return [*options, "--full-refresh"] if self.full_refresh else options
