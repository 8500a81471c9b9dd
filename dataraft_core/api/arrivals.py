"""The files that have arrived for a product or a bundle, for an orchestrator that watches them."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from dataraft_core.adapters.file import File
from dataraft_core.api.due import recent_periods
from dataraft_core.api.hosted import Hosted
from dataraft_core.api.shorthand import as_source
from dataraft_core.definition import sla
from dataraft_core.definition.address import canonical, redact
from dataraft_core.definition.bundle import Bundle
from dataraft_core.definition.dated_path import DATE_MARK, DatedPath
from dataraft_core.definition.product import Product
from dataraft_core.definition.protocols import Context, is_path
from dataraft_core.delivery.digest import delivery_digest, files_digest
from dataraft_core.errors import DefinitionError, MissingSourceError, StorageError
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.folder import Folder
from dataraft_core.storage.remote import is_web

ASKED_PERIODS = 7
"""A web server lists no files, so it is asked for those of the latest periods."""


@dataclass(frozen=True)
class ArrivedFile:
    place: "_Place"
    folder: Folder
    name: str
    day: date | None
    """The business date that its path names."""
    size: int
    mtime_ns: int

    @property
    def address(self) -> str:
        """Where it is. Of a web address, the query is left out, since it may hold a secret."""
        address = self.folder.uri(self.name)
        return redact(address) if is_web(address) else address

    @property
    def is_implied(self) -> bool:
        """Whether its source finds it from the business date alone."""
        return is_web(self.folder.address)

    def is_marked(self, marker: str) -> bool:
        """Return whether `<file><marker>` is there, and no older than the file."""
        try:
            done = self.folder.file(self.name + marker)
        except MissingSourceError:
            return False
        if done and is_web(self.folder.address):
            # A web server tells whole seconds. The rest of the time stands for the file's version.
            return done.mtime_ns // 10**9 >= self.mtime_ns // 10**9
        return done is not None and done.mtime_ns >= self.mtime_ns

    def sha256(self) -> str:
        """Hash it. Raises `SourceError` if it has changed since it was listed."""
        return Blob(self.address, (self.folder, self.name), stamp=(self.size, self.mtime_ns)).sha256


class Inbox:
    """One look at the places where the files of a product or a bundle arrive."""

    def __init__(self, subject: Product | Bundle) -> None:
        if isinstance(subject, Bundle):
            readers = [*subject.members, subject.as_product]
            sources = [_Place(member, member.source) for member in subject.members if _is_file(member.source)]
            self._is_one_by_file = False
        else:
            readers, sources = [subject], [_Place(subject, subject.source)] if _is_file(subject.source) else []
            self._is_one_by_file = not subject.period
        is_dated = any(place.is_dated for place in sources)
        if not sources or (subject.period and not is_dated):
            wanted = "a member with a file source" if isinstance(subject, Bundle) else "one file source"
            raise DefinitionError(
                f"delivery_sensor needs {subject.id} to have {wanted}, with {DATE_MARK} in its path if it has periods."
            )
        self._unit = subject.period.unit if subject.period else "day"
        # A file with no date in its name belongs to no one period, so it only has to be there.
        self._sources = [place for place in sources if place.is_dated == is_dated]
        self._needed = [place for place in sources if place.is_dated != is_dated]
        self._others = []
        if is_dated or not self._is_one_by_file:
            others = [_Place(each, part) for each in readers for part in each.rule_inputs.values() if _is_file(part)]
            self._others = [place for place in others if place.is_dated == is_dated]
        for place in (*self._sources, *self._others):
            if is_dated and (lacks := place.path(self._unit).lacks):
                raise DefinitionError(f"delivery_sensor needs the path of {place.product.id} to name {lacks}.")

    def deliveries(self, marker: str | None) -> list[list[ArrivedFile]]:
        """Group the files, and leave out each group that lacks one. A run replaces its period, so it reads them all."""
        if not all(any(place.files(self._unit, marker)) for place in self._needed):
            return []
        found = [list(place.files(self._unit, marker)) for place in (*self._sources, *self._others)]
        by_day: list[dict[date | None, list[ArrivedFile]]] = [{} for _ in found]
        for days, files in zip(by_day, found, strict=True):
            for file in files:
                days.setdefault(file.day, []).append(file)
        groups = [[file] for file in found[0]] if self._is_one_by_file else list(by_day[0].values())
        whole = [group for group in groups if all(group[0].day in days for days in by_day[1:])]
        return [[*group, *(file for days in by_day[1:] for file in days[group[0].day])] for group in whole]

    def was_published(self, files: Sequence[ArrivedFile], sha256s: Sequence[str], ever: bool) -> bool:
        """Return whether the latest releases of their date were made from these bytes or, with `ever`, any ones."""
        for place in self._sources:
            own = [(file, sha256) for file, sha256 in zip(files, sha256s, strict=True) if file.place is place]
            if not place.was_published([file for file, _ in own], [sha256 for _, sha256 in own], ever):
                return False
        return True


def _is_file(part: Any) -> bool:
    return isinstance(part, File) or (is_path(part) and isinstance(as_source(part), File))


class _Place:
    """Where the files of one of a product's inputs arrive."""

    def __init__(self, product: Product, source: Any) -> None:
        self.product, self._source = product, as_source(source)
        self.is_dated = self._source.dated

    def path(self, unit: str) -> DatedPath:
        return DatedPath(canonical(self._source.path), unit)

    def was_published(self, files: Sequence[ArrivedFile], sha256s: Sequence[str], ever: bool) -> bool:
        """Return whether the latest release of their date was made from these bytes or, with `ever`, any release."""
        day, address = files[0].day, files[0].address
        if self.product.period or len(files) > 1:
            address = self._source.address(Context("", self.product.id, None, day, period=self.product.period))
        inputs = {"input": files_digest(sha256s, self._source.selection(address, [file.address for file in files]))}
        dates = list(self._digests)
        if day:
            dates = [day]
        elif not ever:
            dates = dates[-1:]
        for each in dates:
            digests = self._digests.get(each, [])
            if delivery_digest(self.product.id, each, inputs) in (digests if ever else digests[-1:]):
                return True
        return False

    @functools.cached_property
    def _digests(self) -> dict[date | None, list[str]]:
        """The digests of the releases of each business date. The latest date and digest come last."""
        found: dict[date | None, list[str]] = {}
        for release in Hosted(self.product).releases():
            day = release.record.business_date
            found[day] = found.pop(day, [])
            digest = str(release.record.digest)
            if own := release.record.inputs.get("input", {}).get("digest"):
                digest = delivery_digest(self.product.id, day, {"input": own})
            found[day].append(digest)
        return found

    def files(self, unit: str, marker: str | None) -> Iterator[ArrivedFile]:
        path = self.path(unit)
        addresses, files = [path.pattern()], []
        if path.dated and is_web(path.template):
            addresses = [path.on(day) for day in recent_periods(self.product, ASKED_PERIODS, sla.now())]
        failures = []
        for address in addresses:
            try:
                files += self._source.files(address)
            except MissingSourceError:
                continue
            except StorageError as error:
                failures.append(error)
        # One date that the server refuses must not hold up those that it serves.
        if failures and not files:
            raise failures[0]
        for folder, entry in files:
            day = path.day_of(folder.uri(entry.name))
            if (day or not path.dated) and not (marker and entry.name.endswith(marker)):
                yield ArrivedFile(self, folder, entry.name, day, entry.size, entry.mtime_ns)
