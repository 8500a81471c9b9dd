"""Verifying a table: its log, its settings, and each file against its digest."""

import contextlib
from dataclasses import dataclass, field

from dataraft_core.commit.journals import Journals
from dataraft_core.errors import BackendError, DataRaftError, LakeError
from dataraft_core.lake.foreign import changed_settings
from dataraft_core.lake.history import History
from dataraft_core.lake.release import LakeRelease, file_damage
from dataraft_core.lake.table import Table
from dataraft_core.storage.workdir import SharedWorkdir


@dataclass
class Verification:
    """What `Lake.verify` found.

    Attributes:
        releases: How many releases were checked.
        files: How many files were checked.
        findings: A sentence for each damage.
        amended: The releases out of which an erasure has taken rows, as `<product>/<release id>`.
    """

    releases: int = 0
    files: int = 0
    findings: list[str] = field(default_factory=list)
    amended: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether nothing is damaged."""
        return not self.findings


def verify(table: Table, outcome: Verification) -> None:
    """Add a table's findings to the outcome. Storage that cannot be reached is an error, not a finding."""
    # If the log cannot be read, the history says so.
    with contextlib.suppress(LakeError):
        if change := changed_settings(table):
            outcome.findings.append(change)
    outcome.findings += Journals(SharedWorkdir(table.private), table.product).damage()
    try:
        history = History.of(table)
    except BackendError:
        raise
    except DataRaftError as error:
        outcome.findings.append(str(error))
        return
    files = history.files_of(history.records)
    outcome.releases += len(history.records)
    outcome.files += len(files)
    outcome.findings += history.problems
    releases = (LakeRelease.of(table, record) for record in history.records.values())
    outcome.amended += [f"{table.product}/{release.id}" for release in releases if release.amended]
    for name in sorted(files - history.digests.keys()):
        outcome.findings.append(f"{table.folder.uri(name)} is part of a release, but has no recorded digest.")
    digests = {name: history.digests[name] for name in sorted(files & history.digests.keys())}
    outcome.findings += file_damage(table.folder, digests)
    outcome.findings += file_damage(table.merge_state, history.state_files_of(history.records))
