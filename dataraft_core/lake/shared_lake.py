"""The lake as the first port of all members of a bundle."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from dataraft_core.definition.release import BundleRelease, Release
from dataraft_core.errors import NotNowError
from dataraft_core.lake.bundles import releasing, take_back
from dataraft_core.lake.table import Table
from dataraft_core.plan.bundle import member_run_id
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
                raise NotNowError(
                    f"{table.product} is a member of the bundle {other.bundle}. Run that once without it."
                )
            table.join(self.log.bundle)

    def release_of_run(self, run_id: str) -> BundleRelease | None:
        current = self.log.current()
        if current is None or current["run_id"] == run_id:
            return self.release_of(current) if current else None
        for member in current["members"]:
            record = self.table(member).record_of_run(member_run_id(run_id, member))
            if record and record.bundle_version and (manifest := self.log.manifest(record.bundle_version)):
                return self.release_of(manifest)
        return None

    def releasing(
        self, logs: Sequence[Any], run_id: str, record: Mapping[str, Any]
    ) -> contextlib.AbstractContextManager[Any]:
        return releasing(self.log, [log.table for log in logs], run_id, record)

    def take_back(self, logs: Sequence[Any]) -> None:
        for log in logs:
            log.refresh()
        take_back(log.table for log in logs)
