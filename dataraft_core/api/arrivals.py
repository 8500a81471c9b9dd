"""The files that have arrived for a product, for an orchestrator that watches them."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date

from dataraft_core.adapters.file import File
from dataraft_core.api.hosted import Hosted
from dataraft_core.api.shorthand import as_source
from dataraft_core.definition.address import canonical
from dataraft_core.definition.dated_path import DATE_MARK, DatedPath
from dataraft_core.definition.product import Product
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.record import Record
from dataraft_core.delivery.digest import delivery_digest, files_digest
from dataraft_core.errors import DefinitionError, MissingSourceError
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.folder import Folder


@dataclass(frozen=True)
class ArrivedFile:
    folder: Folder
    name: str
    day: date | None
    """The business date that its path names."""
    size: int
    mtime_ns: int

    @property
    def address(self) -> str:
        return self.folder.uri(self.name)

    def is_marked(self, marker: str) -> bool:
        """Return whether `<file><marker>` is there, and no older than the file."""
        done = self.folder.file(self.name + marker)
        return done is not None and done.mtime_ns >= self.mtime_ns

    def sha256(self) -> str:
        """Hash it. Raises `SourceError` if it has changed since it was listed."""
        return Blob(self.address, (self.folder, self.name), stamp=(self.size, self.mtime_ns)).sha256


class Inbox:
    """One look at the place where a product's files arrive."""

    def __init__(self, product: Product) -> None:
        self._product, self._source = product, as_source(product.source)
        if not isinstance(self._source, File) or (product.period and not self._source.dated):
            raise DefinitionError(
                f"delivery_sensor needs {product.id} to have one file source, "
                f"with {DATE_MARK} in its path if it has periods."
            )
        self._path = DatedPath(canonical(self._source.path), product.period.unit if product.period else "day")
        if self._source.dated and self._path.lacks:
            raise DefinitionError(f"delivery_sensor needs the path of {product.id} to name {self._path.lacks}.")

    def deliveries(self, marker: str | None) -> list[list[ArrivedFile]]:
        """Group the files. A run replaces its period, so all of a period's files are one delivery."""
        groups: dict[object, list[ArrivedFile]] = {}
        for file in self._files():
            if not (marker and file.name.endswith(marker)):
                groups.setdefault(file.day if self._product.period else file.address, []).append(file)
        return list(groups.values())

    def was_published(self, files: Sequence[ArrivedFile], sha256s: Sequence[str], ever: bool) -> bool:
        """Return whether the latest release of their date was made from these bytes or, with `ever`, any release."""
        day, address = files[0].day, files[0].address
        if self._product.period:
            address = self._source.address(Context("", self._product.id, None, day, period=self._product.period))
        inputs = {"input": files_digest(sha256s, self._source.selection(address, [file.address for file in files]))}
        dates = list(self._digests)
        if day:
            dates = [day]
        elif not ever:
            dates = dates[-1:]
        for each in dates:
            digests = self._digests.get(each, [])
            if delivery_digest(self._product.id, each, inputs) in (digests if ever else digests[-1:]):
                return True
        return False

    @functools.cached_property
    def _digests(self) -> dict[date | None, list[str]]:
        """The digests of the releases of each business date. The latest date and digest come last."""
        found: dict[date | None, list[str]] = {}
        for release in Hosted(self._product).releases():
            day = Record.of(release.provenance).business_date
            found[day] = found.pop(day, [])
            found[day].append(release.provenance["digest"])
        return found

    def _files(self) -> Iterator[ArrivedFile]:
        path = self._path
        try:
            files = self._source.files(path.pattern())
        except MissingSourceError:
            return
        for folder, entry in files:
            day = path.day_of(folder.uri(entry.name))
            if day or not path.dated:
                yield ArrivedFile(folder, entry.name, day, entry.size, entry.mtime_ns)
