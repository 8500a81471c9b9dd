"""Random histories of a product with a lake, played as a product, as a bundle of one and as a range.

One rule holds throughout: after a green run, every port has the rows. The model knows only what was sent, what a Delta
reader finds in the lake's versions, and what was abandoned.
"""

import contextlib
import functools
import random
import re
import shutil
import sqlite3
from collections import Counter
from datetime import date
from pathlib import Path

import pytest
from deltalake import DeltaTable
from support import Killed, Mortal, seeds, slow, table

import dataraft_core as dr
from dataraft_core.api.backfill import Backfill
from dataraft_core.api.run import begin

DAYS = [date(2026, 5, day) for day in (4, 5, 7)]
CONTRACT = dr.Contract({"day": "date", "id": "int64", "number": "int64"}, key=["day", "id"])
MODES = {"copy": "replace", "merged": "upsert", "log": "append"}


class World:
    def __init__(self, form, chance, root=".", options=None):
        self.form, self.chance, self.options = form, chance, options
        self.lake = dr.Lake(f"{root}/lake", storage_options=options)
        self.file = dr.Csv(f"{root}/out/{{business_date}}.csv", storage_options=options)
        targets = {name: dr.Database(f"sqlite:///{name}.db", table="p", mode=mode) for name, mode in MODES.items()}
        later = chance.sample([*targets.items(), ("file", self.file)], 4)
        self.ports = {name: Mortal(target, broken=False) for name, target in [("lake", self.lake), *later]}
        # Without the key, the log takes a day twice.
        outputs = self.ports | {"log": dr.Output(self.ports["log"], view="SELECT day, number FROM input")}
        product = dr.Product("p", self.source, contract=CONTRACT, partition_by=dr.Daily("day"), outputs=outputs)
        self.subject = dr.Bundle("one", [product]) if form == "bundle" else product
        self.inbox, self.sent, self.runs = {}, [], {}
        self.abandoned = {name: set() for name in self.ports}
        self.emptied, self.copies, self.by_version = set(), set(), {}

    def source(self, business_date):
        return self.inbox[business_date]

    def arrive(self, day):
        ids = sorted(self.chance.sample(range(4), 2))
        self.inbox[day] = table(day=[day] * 2, id=ids, number=[len(self.sent)] * 2)
        self.sent.append([(str(day), id, len(self.sent)) for id in ids])

    def deliver(self, days, progress=lambda event: None):
        """Return whether all of it was green."""

        def note(event):
            if event.state == "checked":
                self.runs[event.result.run_id] = self.inbox[event.result.business_date]["number"][0].as_py()
            progress(event)

        with contextlib.suppress(Killed):
            if self.form == "range":
                results = list(Backfill(days).results(functools.partial(begin, self.subject), note))
            else:
                results = [dr.run(self.subject, business_date=days[0], stop_on_failure=False, progress=note)]
            return all(result.ok for result in results)
        return False

    def run(self, progress=lambda event: None):
        days = DAYS if self.form == "range" else [self.chance.choice(DAYS)]
        for day in days:
            self.arrive(day)
        own = range(len(self.sent) - len(days), len(self.sent))
        is_green = self.deliver(days, progress)
        if not is_green and self.form != "range" and own[-1] == len(self.sent) - 1 and self.chance.random() < 0.5:
            self.repair()
            is_green = self.deliver(days)
        if is_green:
            assert set(own) <= set(self.released())
            self.assert_every_port_has_the_rows(up_to=own[-1])

    def run_overtaken(self):
        """Another run comes and goes between this one's lake and its ports."""
        others = [self.run]

        def let_another_in(event):
            if (event.state, event.port) == ("committed", "lake") and others and self.form != "range":
                others.pop()()

        self.run(let_another_in)

    def released(self):
        """The numbers of the deliveries in the lake, in its order."""
        options = self.options and {**self.options, "AWS_ALLOW_HTTP": "true"}
        for release in self.lake.releases("p"):
            if release.version not in self.by_version:
                rows = DeltaTable(release.uri, release.version, options).to_pyarrow_dataset().to_table().to_pylist()
                [number] = {row["number"] for row in rows if row["day"] == release.record.business_date}
                self.by_version[release.version] = number
        return list(dict.fromkeys(number for _, number in sorted(self.by_version.items())))

    def held(self, name):
        if name == "file":
            found = dr.check(dr.Product("back", self.file.replace(path=self.file.path.replace("{business_date}", "*"))))
            return (
                []
                if found.status == "missing"
                else [(str(d), i, n) for d, i, n in map(dict.values, found.collect().to_pylist())]
            )
        with contextlib.closing(sqlite3.connect(f"{name}.db")) as connection:
            is_there = connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'p'").fetchall()
            return connection.execute("SELECT * FROM p").fetchall() if is_there else []

    def assert_every_port_has_the_rows(self, up_to=None):
        """A port may have more than it must: a later release, or one that reached it just before it was abandoned."""
        order = self.released()
        due = order[: order.index(up_to) + 1] if up_to is not None else order
        for name in ("copy", "file", "merged"):
            width = 2 if name == "merged" else 1
            held = self.held(name)
            latest = {row[:width]: n for n in due if n not in self.abandoned[name] for row in self.sent[n]}
            for key, number in latest.items():
                [found] = {row[2] for row in held if row[:width] == key}
                assert order.index(found) >= order.index(number), name
                assert {row for row in self.sent[found] if row[:width] == key} == {
                    row for row in held if row[:width] == key
                }
        counts = Counter(number for _, number in self.held("log"))
        assert set(counts.values()) <= {2}
        assert set(due) - self.abandoned["log"] - self.emptied <= counts.keys() <= set(order)

    def retry(self):
        if waiting := dr.unfinished_runs(self.subject):
            run_id = self.chance.choice(waiting)["run_id"]
            with contextlib.suppress(Killed, dr.PublishError):
                dr.retry_ports(self.subject, run_id)
                self.assert_every_port_has_the_rows(up_to=self.runs[run_id])

    def abandon(self):
        if waiting := dr.unfinished_runs(self.subject):
            self.give_up(self.chance.choice(waiting))

    def give_up(self, run):
        for name, status in run["ports"].items():
            if status not in ("published", "superseded"):
                self.abandoned[name.rpartition("/")[2]].add(self.runs[run["run_id"]])
        dr.abandon(self.subject, run["run_id"])

    def sync(self):
        with contextlib.suppress(Killed, dr.PublishError):
            dr.sync(self.subject)
            self.assert_every_port_has_the_rows()

    def break_port(self):
        self.chance.choice(list(self.ports.values())).broken = True

    def repair(self):
        for port in self.ports.values():
            port.broken = port.broken and self.chance.random() < 0.2

    def doom(self):
        self.chance.choice(list(self.ports.values())).then = self.chance.choice([Killed(), ConnectionError()])

    def lose_port(self):
        name = self.chance.choice(list(MODES))
        Path(f"{name}.db").unlink(missing_ok=True)
        if name == "log":
            self.emptied |= set(self.released())
            self.copies.discard(name)

    def back_up(self):
        for name in filter(self.held, MODES):
            shutil.copy(f"{name}.db", f"{name}.copy")
            self.copies.add(name)

    def restore(self):
        for name in self.chance.sample(sorted(self.copies), min(len(self.copies), 2)):
            shutil.copy(f"{name}.copy", f"{name}.db")

    def lose_workdir(self):
        shutil.rmtree(".dataraft", ignore_errors=True)

    def play(self, count, **more):
        moves = {"run": 8, "run_overtaken": 2, "retry": 3, "abandon": 1, "sync": 1, "break_port": 3, "repair": 4}
        moves |= {"doom": 3, "lose_port": 1, "back_up": 2, "restore": 2, "lose_workdir": 1, **more}
        for move in ["run", *self.chance.choices(list(moves), list(moves.values()), k=count)]:
            getattr(self, move)()
        for port in self.ports.values():
            port.broken, port.then = False, None
        self.run()
        if self.form == "bundle" and self.options:
            # A run that lost its lease has been overtaken, and the port that merges must not get it late.
            for run in dr.unfinished_runs(self.subject):
                with pytest.raises(dr.PublishError, match="could undo a newer delivery"):
                    dr.retry_ports(self.subject, run["run_id"])
                self.give_up(run)
        assert dr.unfinished_runs(self.subject) == []
        self.assert_every_port_has_the_rows()
        assert self.lake.verify().ok


@pytest.mark.parametrize("seed", seeds(6))
@pytest.mark.parametrize("form", ["product", "bundle", "range"])
def test_after_a_green_run_every_port_has_the_rows(form, seed):
    World(form, random.Random(seed)).play(25 if form == "range" else 45)


@pytest.mark.parametrize("form", list(map(slow, ["product", "bundle", "range"])))
def test_the_same_holds_in_an_object_store_where_leases_run_out(form, s3, bucket):
    def run_too_slowly():
        """One write hangs on the way for longer than a lease, and another run comes and goes meanwhile."""
        paused_at = world.chance.choice([r"/out/.*csv", r"ports/file", r"_delta_log/\d+\.json", r"part-.*parquet"])

        def pause_once(request):
            if request.method == "PUT" and re.search(paused_at, request.path):
                s3.fault = None
                s3.end_leases(bucket)
                day = date(2026, 6, len(world.sent) % 28 + 1)
                world.arrive(day)
                world.deliver([day])

        with s3.failing(pause_once):
            world.run()

    world = World(form, random.Random(form), bucket, s3.options)
    world.run_too_slowly = run_too_slowly
    world.play(10 if form == "range" else 20, run_too_slowly=8)
