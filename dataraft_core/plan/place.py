"""The identity of a place: where an adapter keeps its rows."""

import fnmatch
import os
from dataclasses import dataclass

from dataraft_core.definition.address import is_url, scrub
from dataraft_core.delivery.digest import digest_of


@dataclass(frozen=True, repr=False)
class Place:
    """An address exactly as its adapter gave it. It is compared and hashed whole, and redacted only to be shown."""

    address: str | None
    """None if the adapter does not say."""

    @property
    def key(self) -> str:
        """Stands for the place in what is stored."""
        return digest_of(self.address)

    @property
    def shown(self) -> str | None:
        return scrub(self.address)

    def resolved(self) -> "Place":
        """Return the place with links followed, so that two ways to one file are equal."""
        if self.address is None or is_url(self.address):
            return self
        return Place(os.path.realpath(self.address))

    def covers(self, other: "Place") -> bool:
        """Return whether the other place is this file, lies in this folder, or matches this pattern."""
        own, inner = str(self.address), str(other.address)
        return inner == own or inner.startswith(own + "/") or fnmatch.fnmatchcase(inner, own)
