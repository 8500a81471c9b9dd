"""Where a product goes, and how it is run."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, field
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator

from dataraft_core.definition.address import Address
from dataraft_core.definition.frozen import Definition, Text, definition
from dataraft_core.definition.protocols import is_path
from dataraft_core.definition.sla import SLA
from dataraft_core.definition.view import View
from dataraft_core.errors import DefinitionError

_SHORTEST_KEY = 8


def _target(value: Any) -> Any:
    if isinstance(value, type):
        raise DefinitionError(f"A target is an object, not a class. Write {value.__name__}(...).")
    if is_path(value) or hasattr(value, "write") or hasattr(value, "execute"):
        return value
    raise DefinitionError(f"A target is a path or has write() or execute(), unlike this {type(value).__name__}.")


@definition
class Output(Definition):
    """A port.

    Args:
        target: Where the rows go: a target, or the path of a file or a lake.
        sla: When each business date is due there.
        view: For a later port, an SQL query over `input` that gives it its own columns and rows, row by row.
        token_key: The secret under which the view's `token(column)` is a keyed hash. It is never shown or stored.

    Raises:
        DefinitionError: The view does not work row by row.
    """

    target: Annotated[Any, BeforeValidator(_target)]
    sla: SLA | None = None
    _: KW_ONLY
    view: Annotated[Text, AfterValidator(lambda text: View.of(text).text)] | None = field(default=None, repr=False)
    token_key: Text | None = field(default=None, repr=False)

    def problems(self) -> Iterator[str]:
        """Yield what is wrong with the key of the view's tokens."""
        if self.view and View.of(self.view).has_tokens and len(self.token_key or "") < _SHORTEST_KEY:
            yield f"A view with token() needs token_key=, a secret of at least {_SHORTEST_KEY} characters."

    @property
    def shown_view(self) -> str | None:
        """The view with its constants masked, since one may be a secret."""
        return View.of(self.view).shown if self.view else None


@definition
class ExecutionConfig(Definition):
    """How a product is run. No verdict depends on it.

    Args:
        engine: Where the checks run. The default is `local`.
        lake: Where a product with no ports is published.
        layer: The layer of that lake, and of one that a run's `lake=` names by its path.
        workdir: Holds what must outlive the process. The default is `DATARAFT_WORKDIR`, else `.dataraft`.
    """

    engine: Literal["local", "spark"] | None = None
    _: KW_ONLY
    lake: Any = None
    layer: Text | None = None
    workdir: Address | None = None
