"""The lake as the first port of all members of a bundle."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from dataraft_core.definition.release import BundleRelease, Release
from dataraft_core.errors import ConflictError
from dataraft_core.lake.table import Table
from dataraft_core.storage.bundle_log import BundleLog, Manifest


@dataclass(frozen=True)
class SharedLake:
    """Implements `BundleHome`."""

    log: BundleLog
    table: Callable[[str], Table]
    find: Callable[[str, str], Release]

    def release_of(self, manifest: Manifest) -> BundleRelease:
        identity = (self.log.bundle, manifest["id"], manifest["version"])
        published_at = datetime.fromisoformat(manifest["published_at"])
        return BundleRelease(*identity, published_at, manifest["run_id"], manifest["members"], manifest, self.find)

    def join(self, members: Sequence[str]) -> None:
        for table in map(self.table, members):
            other = table.bundle()
            if other and other.bundle != self.log.bundle:
                raise ConflictError(
                    f"{table.product} is a member of the bundle {other.bundle}. Run that once without it."
                )
            table.join(self.log.bundle)

    def releasing(
        self, members: Sequence[str], run_id: str, record: Mapping[str, Any]
    ) -> contextlib.AbstractContextManager[Any]:
        from dataraft_core.lake.bundles import releasing

        return releasing(self.log, list(map(self.table, members)), run_id, record)

    def take_back(self, members: Sequence[str]) -> None:
        from dataraft_core.lake.bundles import take_back

        take_back(map(self.table, members))
