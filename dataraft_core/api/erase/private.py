"""The private places that hold rows or cell values: rejects, reports for senders, errors, profiles and the archive."""

import contextlib
import html
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dataraft_core.api import shorthand
from dataraft_core.api.erase.finding import Found
from dataraft_core.commit.prune import FIRST_PORT
from dataraft_core.definition.slice import Slice
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.encoding import write_parquet
from dataraft_core.delivery.pieces import Mask, as_mask
from dataraft_core.errors import DataRaftError
from dataraft_core.gate.schema_check import under_own_names
from dataraft_core.lake.file_names import run_of
from dataraft_core.prepare.erased import Erased
from dataraft_core.storage.archive import Archive, ArchivedRun
from dataraft_core.storage.folder import Folder
from dataraft_core.storage.workdir import Workdir

_DISTINCTIVE = 6
"""A shorter text, or a number, is found inside other text by chance."""


@dataclass(frozen=True)
class Words:
    """The given values that can be looked for inside any text."""

    values: Collection[str]

    @cached_property
    def _pattern(self) -> str:
        words = [value for value in self.values if len(value) >= _DISTINCTIVE and not value.isdecimal()]
        spellings = {form for word in words for form in (word, html.escape(word), json.dumps(word)[1:-1])}
        # A longer address that ends or begins with one is someone else's.
        return rf"(^|[^\w.+-])({'|'.join(map(re.escape, sorted(spellings)))})($|[^\w.-]|\.($|\W))" if words else ""

    def in_texts(self, texts: pa.Array | pa.ChunkedArray) -> Mask:
        if not self._pattern:
            return np.zeros(len(texts), bool)
        return as_mask(pc.match_substring_regex(texts, self._pattern))

    def in_rows(self, rows: pa.Table) -> Mask:
        found = np.zeros(rows.num_rows, bool)
        for column in rows.columns:
            if column.type == pa.string():
                found |= self.in_texts(column)
        return found

    def in_bytes(self, content: bytes) -> bool:
        return bool(self.in_texts(pa.array([content.decode(errors="replace")], pa.large_string()))[0])


@dataclass
class Scrubbing:
    """One pass over a product's private places. Unless it is `applied`, it only counts."""

    found: Found
    words: Words
    workdirs: Sequence[Workdir]
    applied: bool
    counts: Counter[str] = field(default_factory=Counter)
    unreachable: list[str] = field(default_factory=list)

    def run(self) -> None:
        look = self.found.look
        for workdir in self.workdirs:
            self._rejects(workdir.folder("rejects") / look.id)
            if look.bundle_id:
                self._texts("reports", workdir.folder("rejects") / look.bundle_id)
            self._texts("errors", workdir.folder("errors"))
            self._texts("errors", workdir.folder("problems") / look.id)
            self._retained(workdir.folder("unfinished") / look.id)
        if look.timeline:
            table = look.timeline.table
            self._retained(table.private / "unfinished" / look.id)
            self._archive(Archive(table.private))
            self._texts("profiles", table.profiles, self._runs_with_rows)

    @cached_property
    def _runs_with_rows(self) -> set[str]:
        """Those that delivered the matching rows of the lake, or wrote them again."""
        return {run for name in (self.found.scan.found if self.found.scan else ()) if (run := run_of(name))}

    def _matches(self, rows: Delivery) -> Mask:
        """Find the rows that match, or that have a value anywhere in their text, as a misread line does."""
        product = self.found.look.product
        found = np.concatenate([np.zeros(0, bool), *map(self.words.in_rows, rows.tables())])
        found[Erased(matcher=self.found.matcher).positions(under_own_names(rows, product.contract), product)] = True
        return found

    def _rejects(self, folder: Folder) -> None:
        """Write each reject file again without the rows, and delete the reports that showed them."""
        runs = set(self._runs_with_rows)
        for name in (name for name in folder.names() if name.endswith(".parquet")):
            file = pq.ParquetFile(pa.BufferReader(folder.read(name)))
            rows = file.read()
            if not (found := self._matches(Delivery.of(rows))).any():
                continue
            self.counts["rejected rows"] += int(found.sum())
            runs.add(name.removesuffix(".parquet"))
            if self.applied:
                # The reports go first, since only this file tells that they have the rows.
                self._texts("reports", folder, {name.removesuffix(".parquet")})
                first_port = (file.metadata.metadata or {}).get(FIRST_PORT.encode(), b"").decode()
                with folder.writing(name) as path:
                    write_parquet(iter([rows.filter(~found)]), rows.schema, str(path), {FIRST_PORT: first_port})
        self._texts("reports", folder, runs)

    def _texts(self, place: str, folder: Folder, runs: Collection[str] = ()) -> None:
        """Delete the files that have a value, and those that belong to some runs."""
        for entry in folder.entries():
            if not entry.is_file or entry.name.endswith(".parquet") or entry.name.startswith("."):
                continue
            if re.split("[.@]", entry.name)[0] in runs or self.words.in_bytes(folder.read(entry.name)):
                self.counts[place] += 1
                if self.applied:
                    folder.delete(entry.name)

    def _retained(self, folder: Folder) -> None:
        for entry in folder.entries(recursive=True):
            if entry.is_file and entry.name.endswith(".parquet"):
                rows = pq.ParquetFile(pa.BufferReader(folder.read(entry.name))).read()
                if self._matches(Delivery.of(rows)).any():
                    run_id = entry.name.partition("/")[0]
                    self.unreachable.append(
                        f"The unfinished run {run_id} keeps such rows. Abandon it, and run it again."
                    )

    def _archive(self, archive: Archive) -> None:
        seen: set[str] = set()
        for run in sorted(archive.runs(), key=lambda run: run.run_id not in self._runs_with_rows):
            for name, label, digest in _files_of(run):
                if digest not in seen and archive.files.file(digest) and self._holds(archive, run, name, label, digest):
                    self.counts["archived files"] += 1
                    if self.applied:
                        archive.files.delete(digest)
                seen.add(digest)

    def _holds(self, archive: Archive, run: ArchivedRun, name: str, label: str, digest: str) -> bool:
        """Return whether an archived file has such rows. One that cannot be read is named, and left."""
        look, blob = self.found.look, archive.blob(label, digest)
        if self.words.in_bytes(archive.files.read(digest)):
            return True
        if run.run_id in self._runs_with_rows and len(run.digests) == 1 and not look.plan.merges:
            return True
        with contextlib.suppress(DataRaftError, OSError, pa.ArrowException):
            source = shorthand.as_source(label, replacing={**look.product.rule_inputs, **look.product.inputs}.get(name))
            context = replace(look.plan.context(run=Slice()), archived=[blob], period=None, each=None)
            if look.product.transform or name not in look.product.inputs:
                context = replace(context, contract=None)
            return bool(self._matches(source.read(context)).any())
        self.unreachable.append(
            f"The archived file {archive.files.uri(digest)} cannot be read, so it may have such rows."
        )
        return False


def _files_of(run: ArchivedRun) -> Iterator[tuple[str, str, str]]:
    return ((name, label, digest) for name, files in run.inputs.items() for label, digest in files)
