"""Following releases to those that they were made from, from table to table. Only the logs are read."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from dataraft_core.definition.made_from import IN_MEMORY, NOTHING, Read
from dataraft_core.definition.period import Period
from dataraft_core.definition.slice import Slice, labels
from dataraft_core.lake import erasures
from dataraft_core.lake.table import Table
from dataraft_core.lake.timeline import Origin, Part, Timeline, slice_of
from dataraft_core.storage.folder import Folder, split


class Cause(NamedTuple):
    """A change to a slice that has made others stale."""

    product: str
    part: Part
    how: str
    """`was replaced`, `was rolled back`, `has arrived`, `had rows erased` or `was made anew`."""


class Link(NamedTuple):
    """What one run read of one table."""

    read: Read
    timeline: Timeline
    version: int
    """That of the release which was read."""


@dataclass
class Lineage:
    """One look at any number of tables."""

    known: dict[str, Timeline] = field(default_factory=dict)
    """Tables by their product's id. Any other is looked for where the record says."""
    lookups: Collection[str] = ()
    """The inputs that are lookups now, whatever they were when they were read."""
    _timelines: dict[str, Timeline] = field(default_factory=dict)
    _upstream: dict[tuple[str, str], Timeline] = field(default_factory=dict)
    _causes: dict[tuple[str, int], frozenset[Cause]] = field(default_factory=dict)

    def timeline(self, table: Table) -> Timeline:
        address = table.folder.address
        if address not in self._timelines:
            known = self.known.get(table.product)
            self._timelines[address] = known if known and known.table.folder.address == address else Timeline(table)
        return self._timelines[address]

    def upstream(self, consumer: Timeline, read: Read) -> Timeline:
        """Return the table that a run read. One of the same lake is found in any copy of that lake."""
        own = consumer.table.folder
        if (own.address, read.table) not in self._upstream:
            if read.table.startswith("/") or "://" in read.table:
                folder = Folder(read.table, own.options)
            else:
                layer = split(own.address, own.options)[0]
                folder = split(layer.address, own.options)[0] / read.table
            found = self.timeline(Table(read.product, folder))
            self._upstream[own.address, read.table] = found if found.current else self.known.get(read.product, found)
        return self._upstream[own.address, read.table]

    def period_of(self, product: str) -> Period | None:
        """Return the periods of a table that has been looked at."""
        found = (each.current for each in self._upstream.values() if each.table.product == product)
        return next((record.period for record in found if record), None)

    def links(self, consumer: Timeline, version: int) -> Iterator[Link]:
        """Yield what the run of a release read, as far as that is still in a lake's log."""
        for read in consumer.reads(version):
            upstream = self.upstream(consumer, read)
            if then := upstream.version_of(read.release):
                yield Link(read._replace(is_lookup=read.is_lookup or read.name in self.lookups), upstream, then)

    def behind(self, timeline: Timeline, origins: Iterable[Origin], lookups: bool = True) -> Iterator[Link]:
        """Yield what some deliveries were made from, through any number of steps."""
        waiting, seen = [(timeline, origin.made_in) for origin in origins], set()
        while waiting:
            consumer, version = waiting.pop()
            if (consumer.table.folder.address, version) not in seen:
                seen.add((consumer.table.folder.address, version))
                for link in self.links(consumer, version):
                    if link.read.is_lookup and not lookups:
                        continue
                    yield link
                    waiting += [(link.timeline, origin.made_in) for origin in origins_read(link)]

    def causes(self, timeline: Timeline, version: int) -> frozenset[Cause]:
        """Return why the rows that a version made are stale. If they are not, there is no cause."""
        key = (timeline.table.folder.address, version)
        if key not in self._causes:
            # Two products may have read each other's releases.
            self._causes[key] = frozenset()
            self._causes[key] = frozenset(self._causes_of(timeline, version))
        return self._causes[key]

    def own_causes(self, timeline: Timeline, version: int) -> set[Cause]:
        """Return those of the `causes` that are changes to its own inputs."""
        return set(self._causes_of(timeline, version, further=False))

    def _causes_of(self, consumer: Timeline, version: int, further: bool = True) -> Iterator[Cause]:
        for read in consumer.reads(version):
            upstream = self.upstream(consumer, read)
            if read.release.startswith(IN_MEMORY):
                yield from _published_since(consumer.summaries[version].at, read, upstream)
                continue
            if read.release == NOTHING:
                yield from (Cause(read.product, part, "has arrived") for part in upstream.parts_read(read))
                continue
            if not (then := upstream.version_of(read.release)):
                if upstream.current:
                    yield Cause(read.product, (None, None), "was made anew")
                continue
            yield from _erased_since(consumer, read, upstream, then)
            is_lookup = read.is_lookup or read.name in self.lookups
            of_date = release_of_same_date(consumer, version, upstream, then)
            for part in upstream.parts_read(read):
                old, new = upstream.origin(part, then), upstream.origin(part, of_date)
                if old and upstream.withdrawal(part, old):
                    yield Cause(read.product, part, "was rolled back")
                elif is_lookup or not new or _has_followed_window(consumer, version, upstream, part, new):
                    continue
                elif not old:
                    yield Cause(read.product, part, "has arrived")
                elif old.mark != new.mark:
                    if not self._will_come_back(upstream, old, new):
                        yield Cause(read.product, part, "was replaced")
                elif further and upstream.summaries[new.made_in].reads:
                    yield from self.causes(upstream, new.made_in)

    def _will_come_back(self, timeline: Timeline, old: Origin, new: Origin) -> bool:
        """Return whether a slice is stale, and was right as it stood before. A rebuild gives those rows again."""
        if not timeline.summaries[old.made_in].reads or not self.causes(timeline, new.made_in):
            return False
        return not self.causes(timeline, old.made_in)


def _has_followed_window(consumer: Timeline, version: int, upstream: Timeline, part: Part, new: Origin) -> bool:
    """Return whether a later date's rolling window restated a day, and the consumer's own window has done so too."""
    own, theirs = consumer.summaries[version], upstream.summaries[new.version]
    if len(own.parts) < 2 or len(theirs.parts) < 2 or str(theirs.day) <= str(own.day):
        return False
    since = consumer.origin((part[0], own.value))
    return since is not None and since.version > version


def _erased_since(consumer: Timeline, read: Read, upstream: Timeline, then: int) -> Iterator[Cause]:
    """Yield the slices that have lost rows since they were read, unless the consumer lost its own rows of those too."""
    removals = [
        each for each in upstream.table.removals() if each.version > read.amended and each.first <= then < each.stop
    ]
    if not removals:
        return
    own, theirs = consumer.table.snapshot().index, upstream.table.snapshot().index
    shared = {erasures.done_at(theirs, id) for id in erasures.begun_in(own)}
    parts = set(upstream.parts_read(read))
    for each in removals:
        if each.version not in shared and (each.period, each.value) in parts:
            yield Cause(read.product, (each.period, each.value), "had rows erased")


def _published_since(at: int, read: Read, upstream: Timeline) -> Iterator[Cause]:
    """Yield the slices of a product that ran in memory, and that has since published another delivery."""
    for part in () if read.is_lookup else upstream.parts_read(read):
        if origin := upstream.origin(part):
            digest = upstream.summaries[origin.made_in].digest
            if upstream.summaries[origin.version].at > at and IN_MEMORY + digest != read.release:
                yield Cause(read.product, part, "was replaced")


def release_of_same_date(consumer: Timeline, version: int, upstream: Timeline, then: int) -> int | None:
    """Return the version that stands for a period's input, if that is a table which each business date replaces.

    The next date's table is no correction of this one's.
    """
    own, read = consumer.summaries[version], upstream.summaries[then]
    if read.kind == "dated" and own.parts and own.parts[0][0] and own.day == read.day:
        return upstream.last_of_date[read.day]
    return None


def origins_read(link: Link) -> Iterator[Origin]:
    """Yield where each slice that was read came from. If its very rows were delivered again, that delivery counts."""
    for part in link.timeline.parts_read(link.read):
        if old := link.timeline.origin(part, link.version):
            new = link.timeline.origin(part)
            yield new if new and new.mark == old.mark else old


def since(causes: Iterable[Cause], lineage: Lineage) -> str:
    """Say what has changed, such as `sales for 2026-05-02 was replaced`."""
    grouped: dict[tuple[str, str], list[Slice]] = {}
    for cause in causes:
        grouped.setdefault((cause.product, cause.how), []).append(slice_of(cause.part))
    told = []
    for (product, how), slices in sorted(grouped.items()):
        named = labels(sorted(slices), lineage.period_of(product), most=3)
        told.append(f"{product} for {named} {how}" if named else f"{product} {how}")
    return ", and ".join(told)
