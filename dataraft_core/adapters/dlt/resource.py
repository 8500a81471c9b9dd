"""A dlt resource as a source. The cursor is the release's, so dlt keeps no state and leaves out no row."""

import inspect
import re
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Any

import pyarrow as pa

from dataraft_core.adapters.dlt.library import load_dlt
from dataraft_core.definition.protocols import Context
from dataraft_core.errors import DefinitionError, choices, refuse

_ISO = re.compile(r"\d{4}-\d\d-\d\d((?P<mark>[T ])\d\d:\d\d(:\d\d(\.\d{1,9})?)?(?P<zone>Z|[+-]\d\d:?\d\d)?)?")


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
        resource = self._resource()
        if not resource.args_bound:
            resource = resource(**context.parameters(inspect.signature(resource).parameters))
        own = _incremental_of(resource) or _incremental_of(self._resource())
        # Under a new name it has no state, not even that of a pipeline which is active in this process.
        resource = resource.with_name(f"dataraft_{uuid.uuid4().hex}")
        if own and _follows_order(own, context):
            refuse(_problems(own, context))
            if context.cursor is not None and _is_past_start(own, context.cursor):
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
    arguments = (resource.args_bound and resource.explicit_args) or {}
    found = [
        step,
        getattr(step, "incremental", None),
        *arguments.values(),
        *(p.default for p in parameters),
    ]
    return next((each for each in found if isinstance(each, kind)), None)


def _follows_order(own: Any, context: Context) -> bool:
    """Return whether the cursor can take the place of an incremental's start. If not, it reads from there."""
    if not context.changes:
        return False
    return own.cursor_path == context.changes.cursor_column and own.last_value_func is max and own.end_value is None


def _problems(own: Any, context: Context) -> Iterator[str]:
    """Yield what would lose rows, or fail, once there is a cursor."""
    if own.lag:
        yield "the resource's incremental has a lag, but starts at the product's cursor. Give the lag to Changes."
    example = own.initial_value
    is_time = isinstance(example, date) or (isinstance(example, str) and _ISO.fullmatch(example))
    if context.order_type is not None and pa.types.is_temporal(context.order_type) and not is_time:
        yield (
            "the resource's incremental needs an initial_value that shows how its source takes a time: "
            "a datetime, or ISO text such as '2020-01-01T00:00:00Z'."
        )


def _is_past_start(own: Any, cursor: Any) -> bool:
    """Return whether a cursor, from which the lag has been taken, lies after the incremental's own start."""
    try:
        if isinstance(own.initial_value, str) and not isinstance(cursor, date):
            return cursor > float(own.initial_value)
        return bool(_spelled_like(own.initial_value, cursor) > own.initial_value)
    except (TypeError, ValueError):
        return True


def _from_cursor(own: Any, cursor: Any) -> Any:
    """Return an incremental that starts at the cursor, and keeps the rows that equal it."""
    return load_dlt().sources.incremental(
        own.cursor_path,
        _spelled_like(own.initial_value, cursor),
        _first if isinstance(own.initial_value, str) else max,
        primary_key=(),
        on_cursor_value_missing=own.on_cursor_value_missing,
        range_start="closed",
    )


def _first(values: Any) -> Any:
    """Take each row for the latest. dlt would compare times as text, and drop those in another zone."""
    return values[0]


def _spelled_like(example: Any, cursor: Any) -> Any:
    """Spell a cursor as the example is, since a source may compare text. It is never later for that."""
    if not isinstance(example, str):
        return cursor
    if not (isinstance(cursor, date) and (form := _ISO.fullmatch(example))):
        return str(cursor)
    moment = cursor if isinstance(cursor, datetime) else datetime.combine(cursor, time())
    if moment.tzinfo and (zone := datetime.fromisoformat(example).tzinfo):
        moment = moment.astimezone(zone)
    elif moment.tzinfo:
        # The source's own zone is unknown, and may be this far behind.
        moment -= timedelta(hours=12)
    text = moment.replace(tzinfo=None).isoformat(form["mark"] or "T", "microseconds") + "000"
    return text[: len(example) - len(form["zone"] or "")] + (form["zone"] or "")
