"""The files that have arrived for a product or a bundle, for an orchestrator that watches them."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from dataraft_core.api.hosted import Hosted
from dataraft_core.api.inbox_files import ArrivedFile, FilePlace, is_file
from dataraft_core.api.state.failures import open_attempts
from dataraft_core.api.state.survey import Survey
from dataraft_core.definition.bundle import Bundle, products_in
from dataraft_core.definition.dated_path import DATE_MARK, DatedPath
from dataraft_core.definition.each import Each
from dataraft_core.definition.product import Product
from dataraft_core.definition.release import Release
from dataraft_core.definition.slice import Slice
from dataraft_core.delivery.digest import delivery_digest, files_digest
from dataraft_core.errors import DefinitionError
from dataraft_core.lake.release import LakeRelease
from dataraft_core.lake.timeline import Timeline, slice_of
from dataraft_core.plan.plan import Plan
from dataraft_core.storage.remote import is_web


class Inbox:
    """One look at the places where the files of a product or a bundle arrive."""

    def __init__(self, subject: Product | Bundle) -> None:
        def place(product: Product, source: Any) -> FilePlace:
            return FilePlace(product, source, subject.period)

        self._subject = subject
        readers = [*subject.members, subject.as_product] if isinstance(subject, Bundle) else [subject]
        sources = [place(each, each.source) for each in products_in([subject]) if is_file(each.source)]
        self._is_one_by_file = isinstance(subject, Product) and not (subject.period or subject.each)
        is_dated = any(each.path.dated for each in sources)
        if not sources or (subject.period and not is_dated):
            wanted = "a member with a file source" if isinstance(subject, Bundle) else "one file source"
            raise DefinitionError(
                f"delivery_sensor needs {subject.id} to have {wanted}, with {DATE_MARK} in its path if it has periods."
            )
        if isinstance(subject, Product) and subject.each:
            _require_values(subject.id, subject.each, sources[0].path)
        # A file with no date in its name belongs to no one period, so it only has to be there.
        self._sources = [each for each in sources if each.path.dated == is_dated]
        self._needed = [each for each in sources if each.path.dated != is_dated]
        self._others = []
        if is_dated or not self._is_one_by_file:
            others = [place(each, part) for each in readers for part in each.rule_inputs.values() if is_file(part)]
            self._others = [each for each in others if each.path.dated == is_dated]
        for each in (*self._sources, *self._others):
            if is_dated and (lacks := each.path.lacks):
                raise DefinitionError(f"delivery_sensor needs the path of {each.product.id} to name {lacks}.")
        self._published = {each: _Published(each) for each in self._sources}

    def deliveries(self, marker: str | None) -> list[list[ArrivedFile]]:
        """Group the files, and leave out each group that lacks one. A run replaces its slice, so it reads them all."""
        if not all(place.files(marker) for place in self._needed):
            return []
        found = [place.files(marker) for place in (*self._sources, *self._others)]
        by_slice: list[dict[Slice, list[ArrivedFile]]] = [{} for _ in found]
        for slices, files in zip(by_slice, found, strict=True):
            for file in files:
                slices.setdefault(file.slice, []).append(file)
        deliveries = []
        for group in [[file] for file in found[0]] if self._is_one_by_file else by_slice[0].values():
            own = group[0].slice
            # A rule may read one file for all values.
            others = [slices.get(own) or slices.get(Slice(own.period), []) for slices in by_slice[1:]]
            if all(others):
                deliveries.append([*group, *(file for files in others for file in files)])
        return deliveries

    def was_published(self, files: Sequence[ArrivedFile], sha256s: Sequence[str], ever: bool) -> bool:
        """Return whether the latest releases of their slice were made from these bytes or, with `ever`, any ones."""
        for place, published in self._published.items():
            own = [(file, sha256) for file, sha256 in zip(files, sha256s, strict=True) if file.place is place]
            if not published.has([file for file, _ in own], [sha256 for _, sha256 in own], ever):
                return False
        return True

    def ends_failure(self, files: Sequence[ArrivedFile]) -> bool:
        """Return whether their slice's last run failed, and delivering published files again would do no harm."""
        looks = list(Survey(self._subject).asked_for())
        if not looks or any(port.mode != "replace" for look in looks for port in look.plan.ports.values()):
            return False
        own = files[0].slice
        return any(attempt.slice == own or not any(own) for attempt in open_attempts(looks[0]))


def _require_values(product: str, each: Each, path: DatedPath) -> None:
    if not path.has_value:
        raise DefinitionError(f"delivery_sensor needs the path of {product} to have {each.mark}.")
    if is_web(path.template) and not each.values:
        raise DefinitionError(f"A web server lists no files, so delivery_sensor needs each {each.column} of {product}.")


@dataclass(frozen=True, eq=False)
class _Published:
    """What has been published of the files of one place."""

    place: FilePlace

    def has(self, files: Sequence[ArrivedFile], sha256s: Sequence[str], ever: bool) -> bool:
        """Return whether the latest release of their slice was made from these bytes or, with `ever`, any release."""
        product, source = self.place.product, self.place.source
        own, address = files[0].slice, files[0].address
        if (product.period or product.each) and not self._holds(own):
            return False
        if product.period or product.each or len(files) > 1:
            address = source.address(replace(self.place.context, business_date=own.period, partition=own.value))
        inputs = {"input": files_digest(sha256s, source.selection(address, [file.address for file in files]))}
        runs, known = [own], self._digests(self._releases_of(own))
        if not own.period:
            runs = [run for run in known if run.value == own.value][0 if ever else -1 :]
        for run in runs:
            digests = known.get(run, [])
            if delivery_digest(product.id, run, inputs) in (digests if ever else digests[-1:]):
                return True
        return False

    def _holds(self, run: Slice) -> bool:
        """Most files are the first of their slice, which can be told without reading every release."""
        return self._current is not None and self._plan.origin(self._current, run) is not None

    @functools.cached_property
    def _plan(self) -> Plan:
        return Hosted(self.place.product).plan

    @functools.cached_property
    def _current(self) -> Release | None:
        return self._plan.first_port.current_release() if self._plan.ports else None

    @functools.cached_property
    def _all_releases(self) -> Sequence[Release]:
        return Hosted(self.place.product).releases()

    @functools.cached_property
    def _versions(self) -> dict[Slice, list[int]] | None:
        """Those of each slice's kept releases, if they are in a lake."""
        if not isinstance(self._current, LakeRelease):
            return None
        found, removed = dict[Slice, list[int]](), self._current.table.removed()
        for each in Timeline(self._current.table).summaries.values():
            if each.version not in removed:
                found.setdefault(slice_of((each.day, each.value)), []).append(each.version)
        return found

    def _releases_of(self, run: Slice) -> Sequence[Release]:
        """Return the releases that may be of a slice, oldest first. A long log is not read for one date."""
        if not (run.period and self._versions and isinstance(self._current, LakeRelease)):
            return self._all_releases
        table = self._current.table
        return [LakeRelease.of(table, record) for record in map(table.record, self._versions.get(run, ())) if record]

    def _digests(self, releases: Sequence[Release]) -> dict[Slice, list[str]]:
        """The digests of the releases of each slice. The latest slice and digest come last."""
        found: dict[Slice, list[str]] = {}
        for release in releases:
            run = release.record.slice
            found[run] = found.pop(run, [])
            digest = str(release.record.digest)
            if own := release.record.inputs.get("input", {}).get("digest"):
                digest = delivery_digest(self.place.product.id, run, {"input": own})
            found[run].append(digest)
        return found
