"""What a delivery of changes is compared with, and how."""

from dataclasses import dataclass
from datetime import timedelta

from dataraft_core.changes.compare import Precedence
from dataraft_core.changes.merge import Reading
from dataraft_core.changes.stored import Stored


@dataclass(frozen=True)
class Basis:
    stored: Stored
    reading: Reading
    is_own: bool = False
    """The rows come from the product's own source."""
    is_pull: bool = False
    """That source is asked for them, and may give others when it is asked again."""
    stands: bool = False
    """It gives its rows as they stand now, and is no log of versions."""
    open_for: timedelta | None = None
    """For how long a transaction had been open in it, whose rows are yet to come."""
    has_new_normal: bool = False
    """A waiver says that numbers far above the cursor are usual from now on."""
    restored: Stored | None = None
    """The release that a rollback goes back to, if that was made from changes."""

    @property
    def wins(self) -> Precedence:
        if self.stands or self.reading != "changes":
            return "always"
        return "later" if self.is_pull else "order"
