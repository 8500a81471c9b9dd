"""What a port that is a table can do in each mode: replace, append or upsert."""

from collections.abc import Iterator

from dataraft_core.definition.protocols import Capabilities, Context


def table_capabilities(mode: str) -> Capabilities:
    return Capabilities(
        read=True,
        write=True,
        lazy=True,
        transactions=True,
        idempotent=mode != "append",
        partitions=mode == "replace",
        periods=mode == "replace",
        appends=mode != "replace",
    )


def mode_problems(mode: str, context: Context) -> Iterator[str]:
    if mode == "upsert" and not (context.contract and context.contract.key):
        yield f"mode='upsert' matches rows by key, so {context.product} needs a contract with a key."
