"""A dlt resource as a source. The cursor is the release's, so dlt keeps no state and leaves out no row."""

import inspect
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from dataraft_core.adapters.dlt.library import load_dlt
from dataraft_core.definition.protocols import Context
from dataraft_core.errors import DefinitionError, choices


@dataclass(frozen=True, eq=False)
class DltSource:
    given: Any
    """A resource, or a source in which one is selected."""

    def validate(self) -> None:
        self._resource()

    def describe(self) -> dict[str, Any]:
        return {"resource": self._resource().name}

    def read(self, context: Context) -> Iterator[Any]:
        dlt = load_dlt()
        # Under a new name it has no state, not even that of a pipeline which is active in this process.
        resource = self._resource().with_name(f"dataraft_{uuid.uuid4().hex}")
        if not resource.args_bound:
            resource = resource(**context.parameters(inspect.signature(resource).parameters))
        if (own := _incremental_of(resource)) and _follows_order(own, context):
            resource.apply_hints(incremental=_from_cursor(own, context.cursor))
        try:
            yield from resource
        except dlt.extract.exceptions.ResourceExtractionError as error:
            raise (error.__cause__ or error) from None

    def _resource(self) -> Any:
        if not hasattr(self.given, "selected_resources"):
            return self.given
        if len(selected := self.given.selected_resources) != 1:
            raise DefinitionError(f"Choose one of the dlt source's resources, as source.name: {choices(selected)}.")
        return next(iter(selected.values()))


def _incremental_of(resource: Any) -> Any:
    """Return the `dlt.sources.incremental` that the resource has as a hint, as an argument or as a default."""
    kind, step = load_dlt().sources.incremental, resource.incremental
    parameters = inspect.signature(resource).parameters.values()
    found = [
        step,
        getattr(step, "incremental", None),
        *(resource.explicit_args or {}).values(),
        *(p.default for p in parameters),
    ]
    return next((each for each in found if isinstance(each, kind)), None)


def _follows_order(own: Any, context: Context) -> bool:
    """Return whether the cursor can take the place of an incremental's start. If not, it reads from there."""
    if not context.changes or context.cursor is None:
        return False
    return own.cursor_path == context.changes.order_by and own.last_value_func is max and own.end_value is None


def _from_cursor(own: Any, cursor: Any) -> Any:
    """Return an incremental that starts at the cursor, and keeps the rows that equal it."""
    compare = _first if isinstance(own.initial_value, str) else max
    start = _spelled_like(own.initial_value, cursor)
    return load_dlt().sources.incremental(own.cursor_path, start, compare, primary_key=(), range_start="closed")


def _first(values: Any) -> Any:
    """Take each row for the latest. dlt would compare times as text, and drop those in another zone."""
    return values[0]


def _spelled_like(example: Any, cursor: Any) -> Any:
    if not isinstance(example, str):
        return cursor
    if isinstance(cursor, datetime) and len(example) == len("2026-01-01"):
        return cursor.date().isoformat()
    if isinstance(cursor, date):
        return cursor.isoformat().replace("+00:00", "Z" if example.endswith("Z") else "+00:00")
    return str(cursor)
