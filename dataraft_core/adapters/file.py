"""What all file adapters share: dated paths, finding and snapshotting inputs, and atomic replacement."""

import contextlib
import dataclasses
import fnmatch
import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, field
from pathlib import Path
from typing import Any, ClassVar, Literal

from dataraft_core.adapters.archive import is_archive, member_names, split_archive, unpack
from dataraft_core.adapters.compression import without_compression
from dataraft_core.adapters.file_names import is_taken, name_order, refuse_added_endings, refuse_doubtful, twins
from dataraft_core.definition.address import Address, canonical, redact
from dataraft_core.definition.dated_path import DatedPath
from dataraft_core.definition.frozen import Definition, definition
from dataraft_core.definition.protocols import Capabilities, Context
from dataraft_core.definition.succession import refuse_suspect
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.parallel import in_parallel
from dataraft_core.errors import MissingSourceError, SourceError, choices
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.entry import Entry
from dataraft_core.storage.folder import Folder, split
from dataraft_core.storage.remote import is_remote, is_web, remote_problems, source_folder
from dataraft_core.storage.scratch import Scratch
from dataraft_core.storage.settings import azure_location


@definition
class File(Definition):
    """A source reads a file, folder or glob; a target replaces one file. `{business_date}` in `path` is filled in.

    With `files="latest"`, a source takes only the last by name of the files that it finds.
    """

    path: Address
    _: KW_ONLY
    storage_options: Mapping[str, str] | None = field(default=None, repr=False)
    allow_repeats: bool = False
    files: Literal["all", "latest"] = "all"

    suffixes: ClassVar[tuple[str, ...]] = ()
    """The endings of this format's files."""
    read_once: ClassVar[bool] = False
    """Whether `decode` holds all of the rows itself, so that the file is not needed again."""

    def decode(self, blobs: tuple[Blob, ...], context: Context, scratch: Scratch) -> Delivery:
        raise NotImplementedError

    def encode(self, delivery: Delivery, path: Path) -> None:
        raise NotImplementedError

    def refuse_unfit(self, delivery: Delivery, context: Context) -> None:
        """Raise `UnfitError` for what `encode` would refuse, without writing anything."""

    def peek(self, blob: Blob) -> tuple[list[str], bool]:
        """The names of a file's columns, and whether it has any row."""
        raise NotImplementedError

    @property
    def dated(self) -> bool:
        return DatedPath(self.path).dated

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(read=True, write=True, idempotent=True, partitions=self.dated)

    def address(self, context: Context) -> str:
        return canonical(context.path(self.path).on(context.slice))

    def names_value(self, context: Context) -> bool:
        """Return whether its path has the value of the product's `Each`."""
        return context.path(self.path).has_value

    def use_problems(self, context: Context) -> Iterator[str]:
        """Yield what is wrong with its path for this product."""
        yield from context.path(self.path).problems()

    def locations(self, context: Context) -> dict[str, str]:
        """Return what other tools call its place, by how its addresses begin, if that differs."""
        return azure_location(self.path, self.storage_options)

    def problems(self) -> Iterator[str]:
        yield from DatedPath(self.path).problems()
        yield from remote_problems(self.path, self.storage_options)

    def port_problems(self, context: Context) -> Iterator[str]:
        if is_web(self.path):
            yield f"{redact(self.path)} can only be read. A port is on a disk, in an object store or on an SFTP server."
        if is_archive(self.path):
            yield f"{redact(self.path)} is a zip file, which can only be read."
        path = context.path(self.path)
        if self.dated and path.lacks:
            yield f"The path {redact(self.path)} must name {path.lacks}, or one date would replace another."
        elif path.repeats_an_hour:
            yield f"The path {redact(self.path)} needs %z, or an hour would replace another when the clocks go back."

    def describe(self) -> dict[str, Any]:
        options = (option for option in dataclasses.fields(self) if option.repr)
        return {
            option.name: getattr(self, option.name)
            for option in options
            if getattr(self, option.name) != option.default
        }

    def selection(self, address: str, files: Sequence[str]) -> dict[str, Any]:
        """Return all but the bytes that decides which rows the files at an address give: by default, the options."""
        options = {name: value for name, value in self.describe().items() if name != "path" and value != {}}
        return options | self._members_named(address, files)

    def folder_columns(self, address: str, files: Sequence[str]) -> list[dict[str, str | None]]:
        """Return, for each file, the columns that the names of its folders add to its rows."""
        return [{} for _ in files]

    def _members_named(self, address: str, files: Sequence[str]) -> dict[str, Any]:
        pattern = split_archive(address)[1]
        return {"members": pattern} if pattern != "**" and is_archive(files[0]) else {}

    def read(self, context: Context) -> Delivery:
        scratch = context.scratch or Scratch()
        blobs = self.snapshots(context, scratch)
        files = self.unpacked(blobs, context, scratch)
        self._refuse_twins(files, context, scratch)
        rows = self.decode(files, context, scratch)
        selection = self.selection(self.address(context), [blob.label for blob in blobs])
        return dataclasses.replace(rows, origin=dataclasses.replace(rows.origin, blobs=blobs, selection=selection))

    def snapshots(self, context: Context, scratch: Scratch) -> tuple[Blob, ...]:
        """Take hold of the files of a run's business date."""
        if context.archived:
            return tuple(context.archived)
        context.path(self.path).refuse_repeated_hour(context.business_date)
        files = self.listing(self.address(context), to_read=True)
        if self.files == "latest":
            files = [max(files, key=lambda file: name_order(file[1].name))]
        return tuple(in_parallel(lambda file: Blob.snapshot(file[0], file[1].name, scratch, self.read_once), files))

    def unpacked(self, blobs: Sequence[Blob], context: Context, scratch: Scratch) -> tuple[Blob, ...]:
        """Return the files, with those that an archive has for this source in place of the archive."""
        pattern, found = split_archive(self.address(context))[1], list[Blob]()
        for blob in blobs:
            if not is_archive(blob.label):
                found.append(blob)
            elif names := self._taken(blob.label, member_names(blob), pattern, to_read=True):
                found += unpack(blob, names, scratch)
            else:
                wanted = f"ends in {choices(self.suffixes)}" if pattern == "**" else f"matches {pattern}"
                raise SourceError(f"{blob.label} has no file that {wanted}.")
        return tuple(found)

    def _refuse_twins(self, blobs: Sequence[Blob], context: Context, scratch: Scratch) -> None:
        """Raise if a file came twice. Files with no rows may well be alike."""
        if len(blobs) < 2 or self.allow_repeats:
            return
        for first, second in twins(blobs, self.folder_columns(self.address(context), [blob.label for blob in blobs])):
            if self.decode((second,), context, scratch).rows:
                raise SourceError(
                    f"{second.label} repeats {first.label}, so each of its rows would count twice. "
                    "Remove one of them or, if both are meant, give the source allow_repeats=True."
                )

    def preflight(self, delivery: Delivery, context: Context) -> None:
        self.refuse_unfit(delivery, context)
        folder, name = self._split(self.address(context))
        if context.contract is None and folder.file(name):
            columns, has_rows = self.peek(Blob(folder.uri(name), (folder, name)))
            refuse_suspect(delivery, context, columns, lambda: has_rows)

    def write(self, delivery: Any, context: Context) -> dict[str, Any]:
        rows, (folder, name) = Delivery.of(delivery), self._split(self.address(context))
        folder.remove_abandoned_drafts()
        with folder.writing(name) as path:
            self.encode(rows, path)
        return {"rows": rows.rows}

    def rows_held(self, delivery: Delivery, context: Context) -> dict[Any, int]:
        """Count the rows of the file that a run would replace."""
        folder, name = self._split(self.address(context))
        if not folder.file(name):
            return {}
        rows = self.as_written().read(dataclasses.replace(context, contract=None)).rows
        return {context.business_date if context.partitions else None: rows}

    def as_written(self) -> "File":
        """Return the source that reads back what it wrote as a port."""
        return self

    def change_mark(self, context: Context) -> str | None:
        """Return the file's size and time, by which a retry sees that someone else has replaced it."""
        folder, name = self._split(self.address(context))
        entry = folder.file(name)
        return entry and f"{entry.size} {entry.mtime_ns}"

    def listing(self, address: str, to_read: bool = False) -> list[tuple[Folder, Entry]]:
        """Return the files at an address, in order of their names. `to_read` raises if it is unclear which count."""
        if is_web(address):
            folder, name = self._split(split_archive(address)[0])
            if not (entry := folder.file(name)):
                raise MissingSourceError(f"There is no file at {redact(address)}.")
            return [(folder, entry._replace(name=name))]
        if (archive := split_archive(address)[0]) != address:
            with contextlib.suppress(MissingSourceError):
                # It may as well be a folder of that name.
                archives = self.listing(archive, to_read)
                if all(is_archive(entry.name) for _, entry in archives):
                    return archives
        folder, name = self._split(address)
        if entry := folder.file(name):
            return [(folder, entry._replace(name=name))]
        base, pattern = self.searched(address)
        entries = base.entries("/" in pattern or "**" in pattern)
        files = {entry.name: entry for entry in entries if entry.is_file}
        found = [files[name] for name in self._taken(base.address, files, pattern, to_read)]
        if not found:
            if pattern == "**" and entries:
                raise MissingSourceError(f"There is no file at {address} that ends in {choices(self.suffixes)}.")
            raise MissingSourceError(f"There is no file at {address}.")
        logs = (entry.name for entry in entries if entry.name.rpartition("/")[2] == "_delta_log")
        if any(entry.name.startswith(log.removesuffix("_delta_log")) for log in logs for entry in found):
            raise SourceError(f"{address} has a Delta table, whose folder also holds old rows. Read a release of it.")
        return [(base, entry) for entry in found]

    def searched(self, address: str) -> tuple[Folder, str]:
        """The folder to search, and what to look for. The name of a folder that exists is never a wildcard."""
        for step in re.finditer(r"/([^/]*[*?\[][^/]*)", address):
            parent = source_folder(address[: step.start()] or "/", self.storage_options)
            if not (parent / step[1]).exists():
                return parent, address[step.start(1) :]
        return source_folder(address, self.storage_options), "**"

    def _split(self, address: str) -> tuple[Folder, str]:
        if not is_remote(address):
            return split(address, self.storage_options)
        path = address.partition("?")[0] if is_web(address) else address
        parent = path.rpartition("/")[0] if path.count("/") > 2 else path
        return source_folder(parent, self.storage_options), address.removeprefix(parent).removeprefix("/")

    def _taken(self, place: str, names: Iterable[str], pattern: str, to_read: bool) -> list[str]:
        """Return those of the names in a folder or an archive that the pattern stands for."""
        matching = [name for name in names if name == pattern or self._matches(name, pattern)]
        taken = [name for name in matching if is_taken(name, pattern)]
        if to_read:
            refuse_added_endings(redact(place), taken, pattern, self.suffixes)
            endings = (*self.suffixes, ".zip")
            left_out = (name for name in matching if not is_taken(name, pattern))
            refuse_doubtful(redact(place), (name for name in left_out if format_suffix(name) in endings))
        return taken

    def _matches(self, name: str, pattern: str) -> bool:
        if pattern == "**":
            return format_suffix(name) in self.suffixes
        if "**" in pattern:
            return any(fnmatch.fnmatchcase(name, form) for form in (pattern, pattern.replace("**/", "")))
        return name.count("/") == pattern.count("/") and fnmatch.fnmatchcase(name, pattern)


@functools.lru_cache(maxsize=1024)
def format_suffix(name: str) -> str:
    """`.csv` for both `a.csv` and `a.CSV.gz`."""
    return Path(without_compression(name)).suffix.lower()
