"""Ending a run early, with the status and the error that its result gets."""

import contextlib
from collections.abc import Iterator

from dataraft_core.delivery.sql import diagnose
from dataraft_core.errors import DataRaftError, wrap


class RunStoppedError(Exception):
    """The run goes no further. `failure` is safe to log, and `cause` is the exception behind it."""

    def __init__(self, failure: DataRaftError, cause: BaseException | None, status: str = "error") -> None:
        self.failure, self.cause, self.status = failure, cause, status


@contextlib.contextmanager
def stopping(kind: type[DataRaftError], doing: str) -> Iterator[None]:
    """Stop the run on any exception in the block, with an error of this kind whose message starts with `doing`."""
    try:
        yield
    except Exception as error:
        failure = wrap(kind, doing, error)
        if hint := diagnose(error):
            failure.args = (f"{doing}: {hint}",)
        raise RunStoppedError(failure, error) from error
