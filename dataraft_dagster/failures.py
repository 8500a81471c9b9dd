"""Failing without a leak. Dagster logs an exception with its whole chain, whose text may hold cells or credentials."""

import contextlib
import traceback
from collections.abc import Iterable, Iterator
from typing import Any

import dagster as dg

from dataraft_core.delivery.digest import digest_of
from dataraft_core.errors import DataRaftError, DefinitionError, MetricError, explain
from dataraft_core.storage.workdir import Workdir


@contextlib.contextmanager
def redacting(workdir: Workdir, show_values: bool) -> Iterator[None]:
    """Turn any exception but Dagster's own into a `Failure` that is safe to log."""
    try:
        yield
    except (dg.Failure, dg.DagsterError):
        raise
    except Exception as error:
        ours = isinstance(error, DataRaftError)
        hidden = tracebacks([error] if error.__cause__ or not ours else [], workdir, show_values)
        failure = dg.Failure(
            str(error) if ours else f"DataRaft stopped: {explain(error)}",
            hidden,
            allow_retries=not isinstance(error, DefinitionError | MetricError),
        )
        try:
            raise failure from None
        finally:
            # Dagster follows the context even when it is suppressed.
            failure.__context__ = None


def tracebacks(errors: Iterable[BaseException], workdir: Workdir, show_values: bool) -> dict[str, Any]:
    """Metadata that names a file in the workdir or, with `show_values`, holds the text itself."""
    if not (text := "\n".join("".join(traceback.format_exception(error)) for error in errors)):
        return {}
    if show_values:
        return {"traceback": dg.MetadataValue.text(text)}
    # Named by its content, so a sensor that fails at every tick leaves one file.
    name = digest_of(text)[:16]
    try:
        folder = workdir.prepared("errors")
        folder.write(f"{name}.txt", text.encode(errors="replace"))
    except (OSError, DataRaftError):
        return {}
    return {"traceback": dg.MetadataValue.path(folder.uri(f"{name}.txt"))}


def forbid_run_retries(context: dg.AssetExecutionContext) -> None:
    """Bad data stays bad. Retries of a whole run look at this tag, and not at a failure's `allow_retries`."""
    context.instance.add_run_tags(context.run.run_id, {"dagster/retry_on_asset_or_op_failure": "false"})
