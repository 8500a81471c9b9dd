"""Choosing the proofs that an adapter's claims call for, and running each on empty storage."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from dataraft_core.definition.protocols import Context
from dataraft_core.plan.adapter import Port
from dataraft_core.testing import proofs
from dataraft_core.testing.trial import PRODUCT, Trial


class ConformanceError(AssertionError):
    """An adapter does not do what it claims. `failures` has the exception behind each failed proof."""

    def __init__(self, adapter: str, failures: dict[str, Exception]) -> None:
        self.failures = failures
        reasons = (
            f"\n- {name}: {error if isinstance(error, AssertionError) else repr(error)}"
            for name, error in failures.items()
        )
        super().__init__(f"{adapter} does not conform:{''.join(reasons)}")


def check_adapter(
    make: Callable[[Path], Any],
    *,
    fill: Callable[[Any, pa.Table], object] | None = None,
    read: Callable[[Any, Context], Any] | None = None,
    is_open: Callable[[Any], object] | None = None,
) -> list[str]:
    """Prove what an adapter claims, and each optional member that a run would use.

    Args:
        make: Gives an adapter for a folder. A new folder stands for empty storage, and the same folder for the same
            storage, as another process would see it.
        fill: For an adapter that only reads: `fill(adapter, table)` puts rows where it finds them.
        read: For one that only writes: `read(adapter, context)` gets the rows back.
        is_open: For one that borrows a connection: `is_open(adapter)` tells whether that still works.

    Returns:
        The names of the proofs that it passed.

    Raises:
        ConformanceError: An `AssertionError` with every proof that it failed.
    """
    passed, failures = [], {}
    with tempfile.TemporaryDirectory(prefix="dataraft-conformance-", ignore_cleanup_errors=True) as root:

        def trial() -> Trial:
            return Trial(make, Path(tempfile.mkdtemp(dir=root)), fill, read, is_open)

        adapter = trial().adapter
        for name, proof in _proofs(Port(adapter, "primary", PRODUCT), borrows=is_open is not None):
            try:
                proof(trial())
                passed.append(name)
            except Exception as error:
                failures[name] = error
    if failures:
        raise ConformanceError(type(adapter).__name__, failures) from next(iter(failures.values()))
    return passed


def _proofs(port: Port, borrows: bool) -> Iterator[tuple[str, Callable[[Trial], None]]]:
    claims = port.capabilities
    yield "definition", proofs.definition
    yield from ((name, getattr(proofs, name)) for name, claimed in vars(claims).items() if claimed)
    if port.can_confirm and claims.write and not claims.transactions:
        # A retry believes `committed`, whatever is claimed.
        yield "committed", proofs.committed
    if claims.write:
        yield "blocked input", proofs.blocked_input
        yield "failed write", proofs.failed_write
    if borrows:
        yield "borrowed connection", proofs.borrowed_connection
