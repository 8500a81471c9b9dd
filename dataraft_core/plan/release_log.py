"""What a run needs of the lake that is its first port."""

from collections.abc import Iterable, Mapping
from typing import Protocol

from dataraft_core.definition.decision import Decision
from dataraft_core.definition.release import Release
from dataraft_core.definition.slice import Slice
from dataraft_core.delivery.matching import Matcher
from dataraft_core.storage.folder import Folder


class ReleaseLog(Protocol):
    """One product's log, as it was last read. Asking it again costs no request until `refresh`."""

    @property
    def product(self) -> str: ...

    @property
    def private(self) -> Folder:
        """The folder for what is kept beside the log."""

    @property
    def identity(self) -> str:
        """Tells the log from every other, also from an earlier one at the same address."""

    @property
    def head(self) -> int:
        """The latest version, or -1."""

    def refresh(self) -> None:
        """Read what others have committed meanwhile, when it is next asked."""

    def bundle_id(self) -> str | None:
        """Return the bundle of which the product is a member."""

    def current_release(self) -> Release | None: ...

    def entry(self, version: int) -> Release | Decision | None:
        """Return what a version is, even if it has been cleaned. Other commits are neither."""

    def read_ahead(self, versions: Iterable[int]) -> None:
        """Fetch entries that are about to be asked for, several at a time."""

    def removed(self) -> set[int]:
        """Return the versions of the releases that have been cleaned."""

    def erased(self) -> tuple[int, Matcher]:
        """Return the version of the last entry about an erasure, or 0, and what matches the erased rows."""

    def release_of_run(self, run_id: str) -> Release | None: ...

    def first_release_for(self, run: Slice) -> Release | None:
        """Return the first release that was published for a business date and a value."""

    def positions(self, port: str) -> Mapping[str, int]:
        """Return, for each run, the version that last said what a port is to get of it."""

    def position(self, port: str, run_id: str) -> int | None:
        """Return one of the `positions`."""

    def decisions(self, port: str) -> list[int]:
        """Return those of the `positions` that are decisions."""

    def ports(self) -> list[str]:
        """Return the names of all ports that the log has ever named."""

    def span(self, port: str) -> range:
        """Return the versions from the first that counts for a port to the last that names it."""

    def decide(self, decision: Decision) -> None:
        """Commit a decision."""
