"""Showing a value as text and in a notebook."""

import io
from typing import Any


class Printed:
    """Subclasses have `__rich__`. rich is loaded only when something is shown."""

    def __repr__(self) -> str:
        return "\n".join(line.rstrip() for line in self._console().export_text().splitlines())

    def _repr_html_(self) -> str:
        page = '<pre style="font-family:monospace;line-height:1.3">{code}</pre>'
        return self._console().export_html(inline_styles=True, code_format=page)

    def _console(self) -> Any:
        from rich.console import Console

        console = Console(file=io.StringIO(), record=True, width=120, force_jupyter=False)
        console.print(self, crop=False)
        return console
