"""Every error that DataRaft raises.

A message never holds a cell value, a credential or another library's exception text, so it is safe to log. Those
details stay in `__cause__` and in the result.
"""

import functools
import importlib
import os
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any, TypeVar, cast


class DataRaftError(Exception):
    """The root of all DataRaft errors.

    Attributes:
        result: The run's result, if a run failed. Otherwise None.
    """

    result: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (getattr(type(self), "_kinds", (type(self),)), self.args), self.__dict__


class DefinitionError(DataRaftError, ValueError):
    """A definition or a call is wrong.

    Args:
        *problems: A sentence for each mistake.
    """

    def __init__(self, *problems: str) -> None:
        self._problems = problems
        if len(problems) != 1:
            problems = (f"{len(problems)} problems:", *problems)
        super().__init__("\n- ".join(map(str, problems)))

    @property
    def problems(self) -> tuple[str, ...]:
        """Every mistake that was found."""
        return getattr(self, "_problems", self.args)


class BlockedError(DataRaftError):
    """The gate refused a delivery, and no port was touched. `result` has the report and the failing rows."""

    @property
    def checks(self) -> Mapping[str, Any]:
        """The checks of the product that was blocked, which may be an upstream one."""
        for run in (self.result, *self.result.upstream.values()):
            if run.status == "blocked" and any(check.blocks for check in run.checks.values()):
                return run.checks
        return self.result.checks


class ContractError(BlockedError):
    """The delivery breaks its contract."""


class QualityError(BlockedError):
    """The delivery breaks a rule, or a rule could not be evaluated."""


class SourceError(DataRaftError):
    """An input could not be read."""


class MissingSourceError(SourceError):
    """An input does not exist yet. The run's status is `missing`."""


class TransformError(DataRaftError):
    """A transform failed."""


class PublishError(DataRaftError):
    """A port could not be written. `retry_ports` resumes the run."""


class LakeError(DataRaftError):
    """The lake refused a request, or does not hold what was asked for."""


class UnfitError(PublishError):
    """A port cannot take the delivery or its contract, however often that is tried."""


class UnfitForLakeError(UnfitError, LakeError):
    """The delivery or its contract does not fit the table in the lake."""


class SuspectError(UnfitError):
    """A delivery with no contract would replace a table that it does not resemble. It fails the check `check`."""

    def __init__(self, message: str, check: str) -> None:
        super().__init__(f"the delivery {message}.")
        self.check, self.finding = check, message


class NoReleaseError(LakeError, MissingSourceError):
    """The release was never published, or has been cleaned away."""


class ConflictError(DataRaftError):
    """The request clashes with another run or with data that is already published."""


class KeyClashError(ConflictError):
    """Rows that a port keeps already hold these `values` of columns that must be unique."""

    def __init__(self, message: str, values: Any) -> None:
        super().__init__(message)
        self.values = values


class OvertakenError(ConflictError):
    """Another release came between the comparing of changes with their table and their commit."""


class NotNowError(ConflictError):
    """A run must not be committed before others are seen to. It is not kept, and is simply run again then."""


class WaitingError(ConflictError):
    """A port that takes deliveries in order is still owed earlier ones."""


class HeldUpError(ConflictError):
    """A member of a bundle has nothing wrong with it, and waits for another's port."""


class OutOfOrderError(ConflictError):
    """Writing the port could undo a newer delivery. No retry will change that."""


class ResetNeededError(ConflictError):
    """A port cannot be brought up to its lake, and must be loaded anew."""


class BackendError(DataRaftError):
    """A connection or a lock could not be had. Raised together with the error of the step that needed it."""


class StorageError(BackendError, OSError):
    """An object store refused a request, or did not answer it."""


class ErasedMeanwhileError(UnfitError):
    """A run's rows may have what an erasure has removed since they were checked, so they are not kept."""


class DependencyError(DataRaftError):
    """An optional package is not installed. The message names the extra that brings it.

    Attributes:
        package: The package's name.
        purpose: What needed it.
    """

    def __init__(self, package: str, purpose: str, extra: str) -> None:
        self.package, self.purpose = package, purpose
        super().__init__(f"{purpose} needs {package}. In a clone of DataRaft, run: pip install '.[{extra}]'")


class DbtError(DataRaftError):
    """dbt could not build, or a model cannot be released.

    Attributes:
        nodes: Each node's result, by name. Empty if dbt built nothing.
        log: The path of dbt's log, if dbt ran.
    """

    def __init__(self, message: str, nodes: Mapping[str, Any] | None = None, log: str | None = None) -> None:
        self.nodes, self.log = nodes or {}, log
        if log:
            message += f" See the log: {log}"
        super().__init__(message)


class MetricError(DataRaftError):
    """A figure cannot be measured or frozen as asked."""


Error = TypeVar("Error", bound=DataRaftError)


def wrap(kind: type[Error], doing: str, cause: BaseException, path: bool = True) -> Error:
    """Return an error of `kind` that says what failed, and that the `except` clause for its cause catches too."""
    kinds: tuple[type[DataRaftError], ...] = (kind,)
    if isinstance(cause, ConnectionError | TimeoutError):
        kinds += (BackendError,)
    elif isinstance(cause, DataRaftError):
        kinds += (type(cause),)
    error = _unpickle(kinds, (f"{doing}: {explain(cause, path and kind is not TransformError)}",))
    if isinstance(cause, DataRaftError):
        error.__dict__.update(cause.__dict__)
    error.__cause__ = cause
    return cast(Error, error)


def explain(cause: BaseException, path: bool = True) -> str:
    """Return what can safely be said of an exception. Without `path`, none is named: it may hold a cell."""
    if isinstance(cause, DataRaftError):
        return str(cause)
    if isinstance(cause, OSError) and cause.errno:
        # After a failed rename, the first name is only a draft's.
        name = cause.filename2 or cause.filename
        if path and isinstance(name, str) and "://" not in name:
            return f"{os.strerror(cause.errno)} ({name})."
        return f"{os.strerror(cause.errno)}."
    # As requests, httpx and urllib name it.
    status = getattr(getattr(cause, "response", None), "status_code", None) or getattr(cause, "status", None)
    if isinstance(status, int) and 400 <= status < 600 and "http" in type(cause).__name__.lower():
        return f"a server answered with HTTP status {status}."
    return f"it raised {type(cause).__name__}."


def choices(names: Iterable[object]) -> str:
    """Return the names as a list for a message."""
    return ", ".join(map(str, names)) or "none"


def member_alone(product: str, bundle: str) -> str:
    """Say that a member of a bundle cannot be published by itself."""
    return (
        f"{product} is a member of the bundle {bundle}, and cannot be published alone. "
        f"Run the bundle with members=[{product!r}], or run it once without {product}, which then leaves it."
    )


def refuse(problems: Iterable[str]) -> None:
    """Raise all of the problems at once, if there are any."""
    if found := list(dict.fromkeys(problems)):
        raise DefinitionError(*found)


def require(package: str, purpose: str, extra: str) -> ModuleType:
    """Import an optional package, or say how to install it."""
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise DependencyError(package, purpose, extra) from error


@functools.cache
def _combined(kinds: tuple[type[DataRaftError], ...]) -> type[DataRaftError]:
    """Return an error class that is of all these kinds."""
    every = list(dict.fromkeys(part for kind in kinds for part in getattr(kind, "_kinds", (kind,))))
    bases = tuple(kind for kind in every if not any(other is not kind and issubclass(other, kind) for other in every))
    return bases[0] if len(bases) == 1 else type(bases[0].__name__, bases, {"_kinds": bases, "__module__": __name__})


def _unpickle(kinds: tuple[type[DataRaftError], ...], args: tuple[Any, ...]) -> DataRaftError:
    kind = _combined(kinds)
    return kind.__new__(kind, *args)
