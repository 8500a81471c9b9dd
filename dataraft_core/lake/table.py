"""One product's Delta table: its log, and the release that each of our commits records."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from dataraft_core.errors import NoReleaseError
from dataraft_core.storage.folder import Folder, check_format, s3_settings

if TYPE_CHECKING:
    from deltalake import DeltaTable

FORMAT = 1
_DATA_FILE = re.compile(r"part-(.+)-\d{5}\.parquet")


@dataclass(frozen=True)
class Table:
    product: str
    folder: Folder

    @property
    def private(self) -> Folder:
        """DataRaft's own records. Delta readers ignore a name that starts with an underscore."""
        return self.folder / "_dataraft"

    @property
    def delta_options(self) -> dict[str, str] | None:
        if self.folder.local:
            return None
        settings = s3_settings(self.folder.options)
        plain_http = (settings.get("AWS_ENDPOINT_URL") or settings.get("AWS_ENDPOINT") or "").startswith("http://")
        region = settings.get("AWS_DEFAULT_REGION", "us-east-1")
        return {"AWS_REGION": region, "AWS_ALLOW_HTTP": str(plain_http).lower(), **settings}

    @property
    def exists(self) -> bool:
        return self.folder.exists(_entry(0))

    @property
    def is_ours(self) -> bool:
        return self.exists and "dataraft_table" in self._commit_info(0)

    def open(self, version: int | None = None) -> "DeltaTable":
        from deltalake import DeltaTable

        if not self.exists:
            raise NoReleaseError(f"{self.folder.address} holds no release of {self.product}.")
        return DeltaTable(self.folder.address, version=version, storage_options=self.delta_options)

    def head(self) -> int:
        """The latest version, or -1. Versions have no gaps, so it is found without listing the log."""
        low, step = -1, 1
        while self.folder.exists(_entry(low + step)):
            low, step = low + step, step * 2
        while step := step // 2:
            low += step * self.folder.exists(_entry(low + step))
        return low

    def actions(self, version: int) -> Iterator[dict[str, Any]]:
        return map(json.loads, self.folder.read(_entry(version)).splitlines())

    def record(self, version: int) -> dict[str, Any] | None:
        """The release that a version is, or None for a commit that is not one."""
        info = self._commit_info(version)
        if "dataraft" not in info:
            return None
        return check_format(json.loads(info["dataraft"]), FORMAT, self.folder.uri(_entry(version)))

    def record_with_id(self, release_id: str) -> dict[str, Any] | None:
        """An id starts with its version."""
        version = str(release_id).partition("-")[0]
        record = self.record(int(version)) if version.isdecimal() and self.folder.exists(_entry(int(version))) else None
        return record if record and record["id"] == release_id else None

    def record_of_run(self, delta: "DeltaTable", run_id: str) -> dict[str, Any] | None:
        """Each commit stores its own version as a Delta transaction, under its run's id."""
        version = delta.transaction_version(run_id)
        return None if version is None else self.record(version)

    def latest_record(self, head: int) -> dict[str, Any] | None:
        return next(filter(None, map(self.record, range(head, 0, -1))), None)

    def removed(self) -> set[int]:
        """The versions that `clean` has taken away."""
        record = self.private.read_record("removed.json", FORMAT)
        return set(record["versions"]) if record else set()

    def make_durable(self, version: int) -> None:
        """deltalake leaves a commit in the page cache."""
        self.folder.sync(_entry(version))

    def _commit_info(self, version: int) -> dict[str, Any]:
        return next((action["commitInfo"] for action in self.actions(version) if "commitInfo" in action), {})


def live_files(delta: "DeltaTable") -> pa.Table:
    """A row for each file: `path`, `num_records`, `partition.<column>`, `min.<key column>` and `max.<key column>`."""
    return pa.table(delta.get_add_actions(flatten=True))


def data_file(run_id: str, number: int) -> str:
    return f"part-{run_id}-{number:05}.parquet"


def run_of(file: str) -> str | None:
    """The run that wrote a data file."""
    return match[1] if (match := _DATA_FILE.fullmatch(file)) else None


def _entry(version: int) -> str:
    return f"_delta_log/{version:020}.json"
