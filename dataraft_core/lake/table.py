"""One product's Delta table: its log, and the release that each of our commits records."""

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.changes.key_hashes import KeyHashes
from dataraft_core.definition.dates import file_name
from dataraft_core.errors import DataRaftError, LakeError, UnfitForLakeError
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.bundle_log import BundleLog
from dataraft_core.storage.failures import is_store_failure, store_error
from dataraft_core.storage.folder import Folder, check_format, split

if TYPE_CHECKING:
    from deltalake import DeltaTable

FORMAT = 2
"""Of a release's record."""
_FOREVER = "interval 36500 days"
SETTINGS = {
    # By default Delta forgets commits after 30 days, and with them the releases.
    "delta.enableExpiredLogCleanup": "false",
    "delta.logRetentionDuration": _FOREVER,
    "delta.deletedFileRetentionDuration": _FOREVER,
}
CHECKPOINT_INTERVAL = 20

_DATA_FILE = re.compile(r"part-(.+)-\d{5}(\.[0-9a-f]{16})?(\.p[\dT-]+)?\.parquet")
_PERIOD_OF_FILE = r"\.p(?P<period>[\dT-]+)\.parquet$"
_LOG_FILE = re.compile(r"(\d{20})\.(json|checkpoint\..+)")
_BUNDLE = "bundle.json"
_LATEST = "latest.json"
"""Names the version of the latest release, so that a log which has lost its end is noticed."""


@dataclass(frozen=True)
class Table:
    product: str
    folder: Folder

    @property
    def private(self) -> Folder:
        """DataRaft's own records. Delta readers ignore a name that starts with an underscore."""
        return self.folder / "_dataraft"

    @property
    def merge_state(self) -> Folder:
        """The files, other than rows, that belong to releases of changes: their manifests and their deleted keys."""
        return self.private / "changes"

    @property
    def profiles(self) -> Folder:
        """What a history rule knows of each delivery."""
        return self.private / "profiles"

    def key_hashes(self, may_write: bool = True) -> KeyHashes:
        """Return the lists that tell which keys a file does not hold."""
        return KeyHashes(self.private / "keys", may_write)

    @property
    def log(self) -> Folder:
        return self.folder / "_delta_log"

    @property
    def is_ours(self) -> bool:
        """Whether DataRaft created the table. If the start of the log is lost, its files tell."""
        if self.log.file(log_entry(0)):
            return "dataraft_table" in _commit_info(self.actions(0))
        return self._latest_known() > 0 or self._has_data_files()

    def blob(self, name: str) -> Blob:
        """Return one of the data files."""
        return Blob(self.folder.uri(name), (self.folder, name))

    def refuse_foreign(self) -> None:
        """Raise unless DataRaft created the table, which must exist."""
        if not self.is_ours:
            raise UnfitForLakeError(
                f"{self.folder.address} is a Delta table that DataRaft did not create. Use another id or layer."
            )

    def head(self) -> int:
        """The latest version, or -1 if there is no table. Raises if there are signs of a later one that is lost."""
        newest = self._latest_known()
        for name in reversed(self.log.names()):
            if match := _LOG_FILE.fullmatch(name):
                if int(match[1]) >= newest and match[2] == "json":
                    return int(match[1])
                newest = max(newest, int(match[1]))
                break
        if newest < 0 and self._has_data_files():
            newest = 0
        # A writer may have come after the listing.
        if newest >= 0 and not self.log.file(log_entry(newest)):
            raise self.damaged(f"lacks version {newest}")
        return newest

    def current(self) -> dict[str, Any] | None:
        """The record of the current release, if there is one."""
        known = self._latest_known()
        record = self.latest_record(self.head())
        if known > 0 and (not record or known > record["version"]):
            raise self.damaged(f"has lost the record of the release in version {known}")
        return record

    def latest_record(self, head: int) -> dict[str, Any] | None:
        """The last release at or before a version. It never looks past a version that it cannot read."""
        return next(filter(None, map(self.record, range(head, 0, -1))), None)

    def record(self, version: int) -> dict[str, Any] | None:
        """The release that a version is, or None for a commit that is not one."""
        return self.record_in(self.actions(version), version)

    def record_in(self, actions: list[dict[str, Any]], version: int) -> dict[str, Any] | None:
        """The release that a commit is. That of a bundle's member is one only if the bundle's manifest names it."""
        record = self._written_record(actions, version)
        return None if record is None or self._is_unreleased(record) else record

    def unreleased(self, version: int) -> dict[str, Any] | None:
        """The record of a member's commit that its bundle has not released, if the version is such a one."""
        record = self._written_record(self.actions(version), version)
        return record if record and self._is_unreleased(record) else None

    def bundle_log(self, bundle: str) -> BundleLog:
        return BundleLog.in_layer(self._layer, bundle)

    def beside(self, product: str) -> "Table":
        """The table of another product in the same layer."""
        return Table(product, self._layer / product)

    def bundle(self) -> BundleLog | None:
        """The bundle of which the product is a member now."""
        marker = self.private.read_record(_BUNDLE, 1)
        if marker and (log := self.bundle_log(marker["bundle"])).has_member(self.product):
            return log
        return None

    def join(self, bundle: str) -> None:
        """Note where to look up whether the product is a member."""
        if self.private.read_record(_BUNDLE, 1) != {"format": 1, "bundle": bundle}:
            self.private.write_record(_BUNDLE, {"bundle": bundle}, 1)

    @property
    def _layer(self) -> Folder:
        return split(self.folder.address, self.folder.options)[0]

    def _is_unreleased(self, record: dict[str, Any]) -> bool:
        if "bundle_version" not in record:
            return False
        manifest = self.bundle_log(record["bundle"]["id"]).manifest(record["bundle_version"])
        return manifest is None or manifest["members"].get(self.product) != record["id"]

    def _written_record(self, actions: list[dict[str, Any]], version: int) -> dict[str, Any] | None:
        text = _commit_info(actions).get("dataraft")
        if text is None:
            return None
        try:
            record = json.loads(text)
        except ValueError:
            raise self.damaged(f"has a damaged record in version {version}") from None
        return check_format(record, FORMAT, self.log.uri(log_entry(version)))

    def record_with_id(self, release_id: str) -> dict[str, Any] | None:
        """Return the record of the release with this id, which starts with its version."""
        version = str(release_id).partition("-")[0]
        if version.isdecimal() and self.log.file(log_entry(int(version))):
            record = self.record(int(version))
            if record and record["id"] == release_id:
                return record
        return None

    def record_of_run(self, delta: "DeltaTable", run_id: str) -> dict[str, Any] | None:
        """Return the record of a run's release. Its version is a Delta transaction under the run's id."""
        with self.explained():
            version = delta.transaction_version(run_id)
        return None if version is None else self.record(version)

    def actions(self, version: int) -> list[dict[str, Any]]:
        try:
            actions = [json.loads(line) for line in self.log.read(log_entry(version)).splitlines() if line.strip()]
        except FileNotFoundError:
            raise self.damaged(f"lacks version {version}") from None
        except ValueError:
            actions = []
        if not actions or not all(isinstance(action, dict) for action in actions):
            raise self.damaged(f"has a damaged entry for version {version}")
        return actions

    def removed(self) -> set[int]:
        """The versions that `clean` has taken away."""
        record = self.private.read_record("removed.json", 1) or {"versions": []}
        return set(record["versions"])

    def mark_removed(self, versions: set[int]) -> None:
        self.private.write_record("removed.json", {"versions": sorted(self.removed() | versions)}, 1)

    def open(self, version: int | None = None) -> "DeltaTable":
        from deltalake import DeltaTable

        with self.explained(), self.delta_arguments() as arguments:
            return DeltaTable(version=version, **arguments)

    @contextlib.contextmanager
    def delta_arguments(self) -> Iterator[dict[str, Any]]:
        """The table's address and the storage settings, for a deltalake client that is made in the block."""
        if self.folder.local:
            yield {"table_uri": self.folder.address}
            return
        settings = self.folder.settings()
        with settings.applied() as options:
            options["max_retries"] = str(settings.retries)
            yield {"table_uri": quote(self.folder.address, safe=":/"), "storage_options": options}

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        """Raise deltalake's errors as ours, except for a commit that another writer came before."""
        from deltalake.exceptions import CommitFailedError

        failure: Exception
        try:
            yield
            return
        except DataRaftError:
            raise
        except Exception as error:
            if is_store_failure(error):
                failure = store_error(self.folder.address, error)
            elif code := re.search(r"os error (\d+)", str(error)):
                failure = OSError(int(code[1]), "", self.folder.address)
            elif isinstance(error, CommitFailedError):
                raise
            else:
                raise LakeError(f"deltalake failed on {self.folder.address}. Run verify().") from error
        raise failure

    def make_durable(self, version: int) -> None:
        """Sync a commit to the disk.

        deltalake leaves a commit, and the checkpoint that may follow it, in the page cache.
        """
        self.log.sync(log_entry(version))
        checkpoint = f"{version:020}.checkpoint.parquet"
        if self.folder.local and self.log.file(checkpoint):
            self.log.sync(checkpoint)

    def note_latest(self, version: int) -> None:
        self.private.write_hint(_LATEST, json.dumps({"format": 1, "version": version}).encode())

    def damaged(self, fault: str) -> LakeError:
        return LakeError(
            f"The log of {self.folder.address} {fault}. Restore it from a backup, or publish under a new id."
        )

    def _latest_known(self) -> int:
        try:
            return int(json.loads(self.private.read(_LATEST))["version"])
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
            return -1

    def _has_data_files(self) -> bool:
        return any(map(run_of, self.folder.names())) and self.private.exists()


def live_files(delta: "DeltaTable") -> pa.Table:
    """A row for each file: `path`, `size_bytes`, `num_records` and `partition.<column>`."""
    return pa.table(delta.get_add_actions(flatten=True))


def count_rows(files: pa.Table) -> int:
    """The rows in some of the `live_files`."""
    return pc.sum(files["num_records"]).as_py() or 0


def partition_values(files: pa.Table, column: str) -> pa.ChunkedArray:
    """Return the partition of each of the `live_files`: its value in the log, or else the period in its name."""
    if f"partition.{column}" in files.column_names:
        return files[f"partition.{column}"]
    names = pc.struct_field(pc.extract_regex(files["path"].cast(pa.string()), _PERIOD_OF_FILE), "period")
    if pc.any(pc.match_substring(names, "T")).as_py():
        return names.cast(pa.timestamp("us")).cast(pa.timestamp("us", "UTC"))
    return names.cast(pa.date32())


def data_file(run_id: str, number: int, sha256: str, period: date | None = None) -> str:
    """Return a data file's name.

    The name says what the file holds, so no attempt of a run can write over the rows of another.
    It also holds the file's period, where the log cannot.
    """
    ending = f".p{file_name(period)}.parquet" if period else ".parquet"
    return f"part-{run_id}-{number:05}.{sha256[:16]}{ending}"


def run_of(file: str) -> str | None:
    """The run that wrote a data file."""
    match = _DATA_FILE.fullmatch(file)
    return match[1] if match else None


def log_entry(version: int) -> str:
    return f"{version:020}.json"


def _commit_info(actions: list[dict[str, Any]]) -> dict[str, Any]:
    return next((action["commitInfo"] for action in actions if "commitInfo" in action), {})
