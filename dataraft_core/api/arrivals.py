"""The files that have arrived for a product, for an orchestrator that watches them."""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date

from dataraft_core.adapters.file import DATE_MARK, File
from dataraft_core.api.hosted import Hosted
from dataraft_core.api.shorthand import as_source
from dataraft_core.definition.address import canonical
from dataraft_core.definition.product import Product
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.release import Release
from dataraft_core.delivery.digest import delivery_digest, files_digest
from dataraft_core.errors import DefinitionError, MissingSourceError
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.folder import Folder

_DATE = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]"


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
        if not isinstance(self._source, File) or (product.daily and not self._source.dated):
            raise DefinitionError(
                f"delivery_sensor needs {product.id} to have one file source, "
                f"with {DATE_MARK} in its path if it is daily."
            )

    def deliveries(self, marker: str | None) -> list[list[ArrivedFile]]:
        """Group the files. A daily run replaces its date, so all of a date's files are one delivery."""
        groups: dict[object, list[ArrivedFile]] = {}
        for file in self._files():
            if not (marker and file.name.endswith(marker)):
                groups.setdefault(file.day if self._product.daily else file.address, []).append(file)
        return list(groups.values())

    def was_published(self, files: Sequence[ArrivedFile], sha256s: Sequence[str]) -> bool:
        """Return whether a release was made from these bytes."""
        day, address = files[0].day, files[0].address
        if self._product.daily:
            address = self._source.address(Context("", self._product.id, business_date=day))
        inputs = {"input": files_digest(sha256s, self._source.selection(address, [file.address for file in files]))}
        return any(
            record["digest"] == delivery_digest(self._product.id, day or record["business_date"], inputs)
            for record in (release.provenance for release in self._releases)
        )

    @functools.cached_property
    def _releases(self) -> Sequence[Release]:
        return Hosted(self._product).releases()

    def _files(self) -> Iterator[ArrivedFile]:
        template = canonical(self._source.path)
        try:
            files = self._source.files(template.replace(DATE_MARK, _DATE))
        except MissingSourceError:
            return
        before_date = re.escape(template.partition(DATE_MARK)[0]).replace(r"\*", ".*?").replace(r"\?", ".")
        for folder, name in files:
            day = None
            if self._source.dated and (match := re.match(f"{before_date}({_DATE})", folder.uri(name))):
                try:
                    day = date.fromisoformat(match[1])
                except ValueError:
                    continue
            if entry := folder.file(name):
                yield ArrivedFile(folder, name, day, entry.size, entry.mtime_ns)
