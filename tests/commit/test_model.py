"""Random runs, failures, kills, retries, rollbacks and lost workdirs, played against a simple model of the ports."""

import random
import shutil
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pytest
from support import Killed, Mortal, seeds

import dataraft_core as dr

DAYS = [date(2026, 5, day) for day in (4, 11)]
"""Mondays, so each also names a week."""
CONTRACT = dr.Contract({"day": "date", "id": "int64", "number": dr.Column("int64", min=0)}, key=["day", "id"])
SHAPES = {
    "lake first": (["lake", "copy", "log", "merged", "feed"], None),
    "lake first, daily": (["lake", "merged", "log", "feed", "copy"], dr.Daily("day")),
    "database first, daily": (["table", "copy", "feed", "log", "merged"], dr.Daily("day")),
    "upsert first": (["merged", "copy", "log"], None),
    "lake first, weekly": (["lake", "table", "log", "merged"], dr.Weekly("day")),
    "only replacing, weekly": (["table", "lake", "copy"], dr.Weekly("day")),
    "only replacing, daily": (["lake", "copy", "table"], dr.Daily("day")),
}


class Feed:
    """A target that declares nothing."""

    def __init__(self):
        self.rows = []

    def write(self, delivery, context):
        self.rows += rows_of(delivery.collect())


class Log(Feed):
    """A target that appends. A database would refuse a key that it already has."""

    capabilities = dr.Capabilities(write=True, appends=True, transactions=True)

    def __init__(self):
        self.rows, self.runs = [], set()

    def write(self, delivery, context):
        self.rows = sorted(self.rows + rows_of(delivery.collect()))
        self.runs.add(context.run_id)

    def committed(self, context):
        return context.run_id in self.runs


@dataclass
class Sent:
    rows: list
    run_id: str = None
    dropped_at: set = field(default_factory=set)
    """The ports that it had not reached when its journal was lost."""

    @property
    def day(self):
        return DAYS[self.rows[0][0] >= DAYS[1]]


def rows_of(table):
    return sorted((row["day"], row["id"], row["number"]) for row in table.to_pylist())


def make_target(name):
    if name == "lake":
        return dr.Lake("lake")
    if name in ("feed", "log"):
        return {"feed": Feed, "log": Log}[name]()
    return dr.Database(f"sqlite:///{name}.db", table="p", mode="upsert" if name == "merged" else "replace")


class World:
    def __init__(self, names, period, chance):
        self.ports = {name: Mortal(make_target(name), broken=False) for name in names}
        self.product = dr.Product("p", contract=CONTRACT, outputs=self.ports, partition_by=period)
        self.period, self.chance, self.sent, self.releases = period, chance, [], []

    def expected(self, port, deliveries):
        """The model: what a port holds once it has taken these deliveries in order."""
        rows = []
        for sent in deliveries:
            if port in sent.dropped_at:
                continue
            if port == "merged":
                rows = [row for row in rows if row[:2] not in [new[:2] for new in sent.rows]]
            elif port not in ("log", "feed"):
                rows = [row for row in rows if self.period and self.period.containing(row[0]) != sent.day]
            rows = rows + sent.rows
        return rows if port == "feed" else sorted(rows)

    def held(self, port):
        target = self.ports[port].target
        if port in ("feed", "log"):
            return target.rows
        read = dr.check(dr.Product("p", target, contract=CONTRACT.replace(key=(), allow_empty=True)))
        return [] if read.status == "missing" else rows_of(read.collect())

    def attempt(self, call, *arguments, **options):
        try:
            return call(self.product, *arguments, stop_on_failure=False, **options)
        except Killed:
            return None

    def run(self):
        day, number = self.chance.choice(DAYS), len(self.sent)
        in_period = self.chance.choice(self.period.days(day)) if self.period else day
        sent = Sent([(in_period, id, number) for id in sorted(self.chance.sample(range(4), 2))])
        self.sent.append(sent)
        data = pa.table(list(zip(*sent.rows, strict=True)), names=list(CONTRACT.columns))
        self.note(self.attempt(dr.run, data, business_date=day, progress=lambda event: self.name(sent, event)))
        if self.product.keeps_releases and sent.run_id not in self.known_runs():
            # It was killed before its lake, while it finished an earlier run.
            self.sent.remove(sent)

    def known_runs(self):
        return {*self.unfinished(), *(release.run_id for release in dr.Lake("lake").releases("p"))}

    def run_blocked(self):
        before = {port: list(self.held(port)) for port in self.ports}
        data = pa.table({"day": DAYS[:1], "id": [0], "number": [-1]})
        assert self.attempt(dr.run, data, business_date=DAYS[0]).status == "blocked"
        assert {port: self.held(port) for port in self.ports} == before

    def roll_back(self):
        if self.releases and not {"log", "merged", "feed"} & self.ports.keys():
            release = self.chance.choice(self.releases)
            day = self.chance.choice(release.partitions())
            sent = Sent(rows_of(release.delivery([day]).collect()))
            self.sent.append(sent)
            options = {"by": "team:ops", "reason": "A test", "progress": lambda event: self.name(sent, event)}
            self.note(self.attempt(dr.rollback, release, partitions=[day], **options))

    def name(self, sent, event):
        sent.run_id = sent.run_id or event.result.run_id

    def note(self, result):
        """A green run has its rows in every port, unless they are the latest no more."""
        if result and result.ok:
            for port in self.ports:
                assert set(self.sent[-1].rows) <= set(self.held(port))
        if result and result.release:
            self.releases.append(result.release)

    def unfinished(self):
        return {run["run_id"]: run["ports"] for run in dr.unfinished_runs(self.product)}

    def retry(self):
        if waiting := sorted(self.unfinished(), key=[sent.run_id for sent in self.sent].index):
            self.attempt(dr.retry_ports, self.chance.choice(waiting))

    def break_port(self):
        self.chance.choice(list(self.ports.values())).broken = True

    def repair(self):
        for port in self.ports.values():
            port.broken = port.broken and self.chance.random() < 0.3

    def doom(self):
        port = self.chance.choice([port for name, port in self.ports.items() if name != "feed"])
        port.then = self.chance.choice([Killed(), ConnectionError()])

    def lose_workdir(self):
        """With a lake as first port, nothing is lost. With another, the unfinished runs are, and must be given up."""
        lost = {} if self.product.keeps_releases else self.unfinished()
        for sent in self.sent:
            if sent.run_id in lost:
                context = dr.Context(sent.run_id, "p")
                for name, port in self.ports.items():
                    landed = lost[sent.run_id][name] == "published" or (name != "feed" and port.committed(context))
                    sent.dropped_at |= set() if landed else {name}
        shutil.rmtree(".dataraft", ignore_errors=True)
        for run_id in lost:
            with pytest.raises(dr.DefinitionError, match="only with the workdir in which it began"):
                dr.retry_ports(self.product, run_id)
            if any(entry.run_id == run_id and entry.unsettled for entry in self.first_log()):
                dr.abandon(self.product, run_id)

    def first_log(self):
        return self.product.primary.delivery_log(dr.Context("", "p"))

    def assert_strict_ports_hold_a_prefix(self):
        for port in {"merged", "feed"} & self.ports.keys():
            prefixes = [self.expected(port, self.sent[:count]) for count in range(len(self.sent) + 1)]
            assert self.held(port) in prefixes

    def finish(self):
        for port in self.ports.values():
            port.broken, port.then = False, None
        for _ in range(len(self.unfinished())):
            self.retry()
        assert self.unfinished() == {}
        for port in self.ports:
            assert self.held(port) == self.expected(port, self.sent), port


@pytest.mark.parametrize("seed", seeds(4))
@pytest.mark.parametrize("shape", SHAPES)
def test_all_ports_end_as_the_model_says(shape, seed, monkeypatch):
    chance, clock = random.Random(f"{shape} {seed}"), random.Random(seed)
    # The clock jumps about, since no order may depend on it.
    noon = datetime(2026, 5, 6, 12, tzinfo=UTC)
    monkeypatch.setattr(
        "dataraft_core.definition.sla.now", lambda: noon + timedelta(seconds=clock.randrange(-600, 600))
    )
    world = World(*SHAPES[shape], chance)
    moves = {
        world.run: 8,
        world.retry: 4,
        world.break_port: 3,
        world.repair: 3,
        world.doom: 2,
        world.roll_back: 2,
        world.lose_workdir: 1,
        world.run_blocked: 1,
    }
    for move in chance.choices(list(moves), list(moves.values()), k=40):
        move()
        world.assert_strict_ports_hold_a_prefix()
    world.finish()
