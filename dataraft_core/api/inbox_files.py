"""The files that lie where one of a product's inputs arrives."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from dataraft_core.adapters.file import File
from dataraft_core.adapters.file_names import name_order
from dataraft_core.api.due import recent_periods
from dataraft_core.api.shorthand import as_source
from dataraft_core.definition import sla
from dataraft_core.definition.address import canonical, redact
from dataraft_core.definition.period import Period
from dataraft_core.definition.product import Product
from dataraft_core.definition.protocols import Context, is_path
from dataraft_core.definition.slice import WHOLE, Slice
from dataraft_core.errors import MissingSourceError, StorageError
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.entry import Entry
from dataraft_core.storage.folder import Folder
from dataraft_core.storage.remote import is_web

ASKED_PERIODS = 7
"""A web server lists no files, so it is asked for those of the latest periods."""


@dataclass(frozen=True)
class ArrivedFile:
    place: "FilePlace"
    folder: Folder
    name: str
    slice: Slice
    """The business date and the value that its path names."""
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


def is_file(part: Any) -> bool:
    return isinstance(part, File) or (is_path(part) and isinstance(as_source(part), File))


def slices_in(product: Product, source: Any) -> set[Slice]:
    """Return the slices for which an input has files, if its path names the value of the product's `Each`."""
    place = FilePlace(product, source) if is_file(source) else None
    if not (place and place.path.has_value) or is_web(place.path.template):
        return set()
    return {file.slice for file in place.files(None)}


class FilePlace:
    """Where the files of one of a product's inputs arrive."""

    def __init__(self, product: Product, source: Any, period: Period | None = None) -> None:
        self.product, self.source = product, as_source(source)
        self.context = Context("", product.id, period=period or product.period, each=product.each)
        self.path = self.context.path(canonical(self.source.path))

    def files(self, marker: str | None) -> list[ArrivedFile]:
        """Return the files that belong to a slice, without their markers."""
        found = []
        for folder, entry, named in self._listed():
            part: Slice | None = WHOLE
            if self.path.dated or self.path.has_value:
                part = named or self.path.slice_of(folder.uri(entry.name))
            if part is not None and not (marker and entry.name.endswith(marker)):
                found.append(ArrivedFile(self, folder, entry.name, part, entry.size, entry.mtime_ns))
        if self.source.files == "latest":
            return list({file.slice: file for file in sorted(found, key=lambda file: name_order(file.name))}.values())
        return found

    def _listed(self) -> list[tuple[Folder, Entry, Slice | None]]:
        addresses: dict[str, Slice | None] = {self.path.pattern(): None}
        if is_web(self.path.template):
            each = self.product.each if self.path.has_value else None
            days: Sequence[date | None] = [None]
            if self.path.dated:
                days = recent_periods(self.product, ASKED_PERIODS, sla.now())
            parts = [Slice(day, value) for day in days for value in (each and each.values) or [None]]
            addresses = {self.path.on(part): part for part in parts}
        files, failures = [], []
        for address, part in addresses.items():
            try:
                files += [(folder, entry, part) for folder, entry in self.source.listing(address)]
            except MissingSourceError:
                continue
            except StorageError as error:
                failures.append(error)
        # One date that the server refuses must not hold up those that it serves.
        if failures and not files:
            raise failures[0]
        return files
