"""Showing a value in a terminal and in a notebook, as results are shown."""

from typing import Any

from dataraft_core.execution.report import as_html, as_text


class Printed:
    """Subclasses have `__rich__`."""

    def __repr__(self: Any) -> str:
        return as_text(self)

    def _repr_html_(self: Any) -> str:
        return as_html(self)
