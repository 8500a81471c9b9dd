"""The rule that asks whether a delivery looks like the earlier ones."""

from dataclasses import KW_ONLY
from typing import Literal

from dataraft_core.definition.frozen import Definition, FrozenDict, Names, definition


@definition
class History(Definition):
    """A delivery must look like the earlier ones in the lake: in its number of rows, and in each column.

    Attributes:
        action: With `warn`, every finding warns. With `block`, the strong ones block and the others warn.
        ignore: Columns that it does not look at.
        description: What the rule asks for.
    """

    action: Literal["warn", "block"] = "warn"
    _: KW_ONLY
    ignore: Names = ()
    description: str | None = None

    _stand_ins = FrozenDict(action="warn", ignore=())

    @property
    def threshold(self) -> None:
        """It has none, since it is one verdict on the delivery."""

    @property
    def summary(self) -> str:
        """The rule in one line, for people."""
        return self.description or "must look like the earlier deliveries"
