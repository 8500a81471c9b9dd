"""What may follow what in one port: the rules that every built-in target applies before it is written."""

from collections.abc import Callable, Collection, Mapping

from dataraft_core.definition.protocols import Context, Rows
from dataraft_core.errors import SuspectError, UnfitError

EMPTY = (
    "has no rows, and would erase those that are published. If that is meant, give the product a contract with "
    "allow_empty=True"
)


def contract_versions(
    used: Mapping[str, str], context: Context, error: type[UnfitError] = UnfitError
) -> dict[str, str]:
    """Add the run's contract to the fingerprints of the versions used so far. A version never changes its meaning."""
    contract = context.contract
    if contract is None:
        if used:
            raise error(f"{context.product} was released under a contract, so it cannot go on without one.")
        return {}
    version = contract.version or ""
    if used.get(version, contract.fingerprint) != contract.fingerprint:
        label = f"version {version}" if version else "no version"
        raise error(
            f"{context.product} was released under a different contract with {label}. Give this one a new version."
        )
    return {**used, version: contract.fingerprint}


def refuse_suspect(
    delivery: Rows, context: Context, columns: Collection[str], would_erase_rows: Callable[[], bool]
) -> None:
    """Raise if a delivery with no contract is empty, or shares none of the port's `columns`, as an error page does."""
    if context.contract is not None:
        return
    held = {name.casefold() for name in columns}
    if held and not any(name.casefold() in held for name in delivery.schema.names):
        # What stands where the header should be may well be data, so it is not repeated.
        raise SuspectError(
            "shares no column with the table that is published. Is it the right file? If the table is meant to "
            "change, give the product a contract",
            "schema",
        )
    if not delivery.rows and would_erase_rows():
        raise SuspectError(EMPTY, "nonempty")
