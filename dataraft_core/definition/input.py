"""`Input`: another product as an input, with more or less of it than the consumer's own period."""

from dataclasses import KW_ONLY
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, StrictBool

from dataraft_core.definition.frozen import Definition, definition
from dataraft_core.errors import DefinitionError


def _product(value: Any) -> Any:
    # `Product` is defined on top of this module, so a field gives it away.
    if not (isinstance(value, Definition) and hasattr(value, "outputs")):
        raise DefinitionError(f"It takes a product, not a {type(value).__name__}.")
    return value


@definition
class Input(Definition):
    """Says how a product reads another, whose first port must be a lake.

    Args:
        product: The other product.
        partial: Whether to take the slices that have come, and record the others as gaps. Otherwise a run waits.
        lookback: How many of the consumer's periods before its own it gets too. Closed ones do not count.
        as_of: With `period_end`, a product with no partitions is read as it was published when the period ended.
        lookup: Whether its later releases leave what was made from it current. A rebuild then reads the same one.

    Raises:
        DefinitionError: An argument is wrong.
    """

    product: Annotated[Any, BeforeValidator(_product)]
    _: KW_ONLY
    partial: StrictBool = False
    lookback: Annotated[int, Field(ge=0, le=10_000, strict=True)] = 0
    as_of: Literal["period_end"] | None = None
    lookup: StrictBool = False

    @property
    def is_lookup(self) -> bool:
        return self.lookup or self.as_of is not None

    @property
    def options(self) -> dict[str, Any]:
        """Those that are set."""
        return {name: getattr(self, name) for name in ("partial", "lookback", "as_of", "lookup") if getattr(self, name)}
