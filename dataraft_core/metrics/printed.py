"""Showing a value as text and in a notebook."""

from rich.console import Console
from rich.jupyter import JupyterMixin


class Printed(JupyterMixin):
    """Subclasses have `__rich__`."""

    def __repr__(self) -> str:
        console = Console(width=120, color_system=None, force_jupyter=False)
        with console.capture() as captured:
            console.print(self)
        return "\n".join(line.rstrip() for line in captured.get().splitlines())
