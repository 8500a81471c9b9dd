"""Failing without a leak. Dagster logs an exception with its whole chain, whose text may hold cells or credentials."""

import contextlib
import traceback
from collections.abc import Iterable, Iterator
from typing import Any

import dagster as dg

from dataraft_core import DataRaftError, DefinitionError, MetricError
from dataraft_core.api.orchestration import explain, keep_private


@contextlib.contextmanager
def redacting(product: str, workdir: str | None, show_values: bool) -> Iterator[None]:
    """Turn any exception but Dagster's own into a `Failure` that is safe to log."""
    try:
        yield
    except (dg.Failure, dg.DagsterError):
        raise
    except Exception as error:
        message, hidden = str(error), {}
        if not isinstance(error, DataRaftError):
            message = f"DataRaft stopped: {explain(error)}"
        if error.__cause__ or not isinstance(error, DataRaftError):
            hidden = tracebacks([error], product, workdir, show_values)
        failure = dg.Failure(message, hidden, allow_retries=not isinstance(error, DefinitionError | MetricError))
        try:
            raise failure from None
        finally:
            # Dagster follows the context even when it is suppressed.
            failure.__context__ = None


def tracebacks(errors: Iterable[BaseException], product: str, workdir: str | None, show_values: bool) -> dict[str, Any]:
    """Return metadata that names a file in the workdir or, with `show_values`, holds the text itself."""
    text = "\n".join("".join(traceback.format_exception(error)) for error in errors)
    if text and show_values:
        return {"traceback": dg.MetadataValue.text(text)}
    if text and (address := keep_private(text, product, workdir)):
        return {"traceback": dg.MetadataValue.path(address)}
    return {}


def refuse_unsafe_executor(executor: Any) -> None:
    if "dask" in getattr(executor, "name", ""):
        raise DefinitionError(
            "The Dask executor runs a consumer even after a blocking check has failed, so it would let blocked data "
            "through. Use the multiprocess, Celery or Kubernetes executor."
        )
