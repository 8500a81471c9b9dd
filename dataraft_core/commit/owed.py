"""What a port is owed: the releases that name it, less what it holds."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date
from typing import Any

from dataraft_core.definition.decision import Decision, Kind
from dataraft_core.definition.release import Release
from dataraft_core.definition.slice import Slice
from dataraft_core.plan.release_log import ReleaseLog

FORMAT = 1


@dataclass(frozen=True)
class Due:
    """What the log last says that one port is to get of one run."""

    run_id: str
    position: int
    """The version that says so."""
    release: Release
    business_date: date | None
    kind: Kind = "requested"
    fingerprint: str = ""
    """That of the port as it was defined then."""
    is_whole: bool = False

    @classmethod
    def of(cls, run_id: str, position: int, release: Release) -> "Due":
        """Return a release's own delivery, for a port that the log does not name for it."""
        return cls(run_id, position, release, release.record.business_date)

    @property
    def slice(self) -> Slice:
        return Slice(self.business_date, self.release.record.partition)

    @property
    def is_wanted(self) -> bool:
        return self.kind in ("requested", "reset")


@dataclass
class Mark:
    """What a port was last known to hold. It is written after the port, and the port's own word counts for more."""

    since: int
    """The first version that counts for the port. A reset moves it, and so voids the mark."""
    through: int = 0
    """The port needs nothing of the log up to this version, but for what it `lacks`."""
    lacks: dict[str, str] = field(default_factory=dict)
    """The runs that it has yet to get, each with why its write failed, if one did."""
    current_run: str | None = None
    """The run of the release that was current then."""
    witness: str | None = None
    """The run of the last write. A target that still confirms that one has not been lost or restored."""
    had: list[str] = field(default_factory=list)
    """The runs from before `since` that the target confirmed when it was first asked."""
    intent: str | None = None
    """The run whose write has begun, at a target that would repeat it and cannot confirm it."""
    stamp: str | None = None
    """For changes: a hash of the release that it holds, and of how it was written."""
    receipts: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Those of the latest runs."""

    @classmethod
    def read(cls, log: ReleaseLog, port: str) -> "Mark":
        stored = (log.private / "ports").read_record(f"{port}.json", FORMAT)
        if stored is None:
            return cls(log.span(port).start)
        del stored["format"]
        return cls(**stored)

    def save(self, log: ReleaseLog, port: str) -> None:
        (log.private / "ports").write_record(f"{port}.json", vars(self), FORMAT)


def due_at(log: ReleaseLog, port: str, position: int | None) -> Due | None:
    """Return what a version asks for a port, if it names the port and nothing later has taken its place."""
    if position is None or position not in log.span(port):
        return None
    entry = log.entry(position)
    if entry is None or log.position(port, entry.run_id) != position:
        return None
    if isinstance(entry, Decision):
        release = log.entry(entry.release)
        assert isinstance(release, Release)
        return Due(entry.run_id, position, release, entry.business_date, entry.kind, entry.ports[port], entry.is_whole)
    asked = entry.record.publishing
    if not asked or port not in asked.ports:
        return None
    kind: Kind = "held" if port in asked.held else "requested"
    return Due(entry.run_id, position, entry, entry.record.business_date, kind, asked.ports[port])


def due_of(log: ReleaseLog, port: str, run_id: str) -> Due | None:
    return due_at(log, port, log.position(port, run_id))


def dues_at(log: ReleaseLog, port: str, positions: Iterable[int | None]) -> dict[str, Due]:
    """Return what some versions ask for a port and nobody has given up, by run and in the order of the releases."""
    versions = [position for position in positions if position]
    log.read_ahead(versions)
    dues = filter(None, (due_at(log, port, version) for version in versions))
    return in_order(due for due in dues if due.kind != "abandoned")


def in_order(dues: Iterable[Due]) -> dict[str, Due]:
    return {due.run_id: due for due in sorted(dues, key=lambda due: (due.release.version, due.position))}


def unmarked(log: ReleaseLog, port: str, mark: Mark) -> dict[str, Due]:
    """Return what a port is owed as far as its mark knows."""
    span = log.span(port)
    if mark.since != span.start:
        return dues_at(log, port, span)
    later = range(max(span.start, mark.through + 1), span.stop)
    dues = dues_at(log, port, [*(log.position(port, run_id) for run_id in mark.lacks), *later])
    return in_order([*dues.values(), *earlier_dues(log, port, mark, mark.lacks)])


def earlier_dues(log: ReleaseLog, port: str, mark: Mark, runs: Iterable[str]) -> Iterator[Due]:
    """Yield the deliveries of those of some runs that a port had before the log named it."""
    for run_id in set(runs).intersection(mark.had):
        release = log.release_of_run(run_id)
        if release and log.position(port, run_id) == release.version:
            yield Due.of(run_id, release.version, release)


def owed_releases(log: ReleaseLog) -> Iterator[tuple[str, Release]]:
    """Yield each port that the log names, with each release that it is still owed."""
    for port in log.ports():
        for due in unmarked(log, port, Mark.read(log, port)).values():
            yield port, due.release
