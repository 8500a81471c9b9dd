"""Random histories of a PostgreSQL table with several writers, set against the table itself.

After a pull the lake has the source's rows, and after a full read it equals the source. `DATARAFT_HISTORIES` is how
many are played.
"""

import contextlib
import csv
import os
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

import dlt
import pytest
from support import Killed, Mortal, seeds

import dataraft_core as dr

KEYS, WRITERS = 25, 3
KINDS = {
    "sequence": ("int64", "bigint"),
    "date": ("date", "date"),
    "seconds": ("timestamptz", "timestamptz"),
    "local": ("timestamp", "timestamp"),
    "unix": ("int64", "bigint"),
}
WITH_NO_LAG = {"now() with no lag": ("timestamptz", "timestamptz"), "sequence with no lag": ("int64", "bigint")}
"""Here every transaction is longer than the lag, so only what the server says of it keeps its rows."""
FEEDS = ["table", "query", "function", "dlt", "files"]
PAIRS = [(feed, kind) for feed in FEEDS for kind in KINDS] + [
    (feed, kind) for feed in FEEDS[:2] for kind in WITH_NO_LAG
]
LONGEST = timedelta(minutes=4)
COLUMNS = "id, stamp, kg, gone"


class Shop:
    """The source. Its clock is simulated, and each writer has a connection and a transaction of its own."""

    def __init__(self, postgres, kind, is_log, chance, connections):
        self.db, self.kind, self.is_log, self.chance = postgres, kind, is_log, chance
        self.own, *self.writers = (
            connections.enter_context(contextlib.closing(postgres.connect())) for _ in range(WRITERS + 1)
        )
        self.now, self.offset = datetime(2026, 5, 4, 23, 45, tzinfo=UTC), timedelta(hours=2)
        self.began, self.pending, self.committed = {}, {}, []
        self.greatest, self.has_backup = {}, False
        self.sql("CREATE SEQUENCE versions START 5000")
        declared = (KINDS | WITH_NO_LAG)[kind][1]
        self.sql(f"CREATE TABLE source (id bigint PRIMARY KEY, stamp {declared}, kg bigint, gone boolean)")

    def sql(self, statement):
        rows = self.db.on(self.own, statement)
        self.own.commit()
        return rows

    def rows(self):
        return {row[0]: row for row in self.sql(f"SELECT {COLUMNS} FROM source")}

    def stamp(self, began):
        local = (began + self.offset).replace(tzinfo=None)
        simulated = {
            "date": f"'{began.date()}'",
            "seconds": f"'{began}'",
            "local": f"'{local}'",
            "unix": int(began.timestamp()),
        }
        return simulated.get(self.kind, "now()" if "now" in self.kind else "nextval('versions')")

    def begin(self):
        writer = self.chance.choice(self.writers)
        if writer not in self.began:
            self.db.on(writer, "SELECT 1")
            self.began[writer], self.pending[writer] = self.now, {}
        return writer

    def write(self):
        """Insert, update or delete a key that no other writer has locked."""
        writer = self.begin()
        locked = {id for other, rows in self.pending.items() if other is not writer for id in rows}
        free = [id for id in range(1, KEYS) if id not in locked]
        for id in self.chance.sample(free, min(len(free), self.chance.choice([1, 1, 4]))):
            kg, gone = self.chance.choice([-1, *range(7)]), self.chance.random() < 0.2
            stamp = self.stamp(self.began[writer])
            if self.is_log and id in self.greatest:
                # In a log, a key's order never goes back.
                stamp = f"greatest({stamp}::{KINDS[self.kind][1]}, '{self.greatest[id]}')"
            update = "stamp = excluded.stamp, kg = excluded.kg, gone = excluded.gone"
            statement = (
                f"INSERT INTO source VALUES ({id}, {stamp}, {kg}, {gone}) ON CONFLICT (id) DO UPDATE SET {update}"
            )
            [row] = self.db.on(writer, f"{statement} RETURNING {COLUMNS}")
            self.pending[writer][id], self.greatest[id] = row, row[1]
            if gone and self.chance.random() < 0.5:
                self.db.on(writer, f"DELETE FROM source WHERE id = {id}")

    def commit(self, writer=None):
        writer = writer or self.chance.choice(self.writers)
        if self.began.pop(writer, None):
            rows = self.pending.pop(writer)
            if self.chance.random() < 0.1:
                writer.rollback()
            else:
                writer.commit()
                self.committed += rows.values()

    def commit_all(self):
        for writer in self.writers:
            self.commit(writer)

    def tick(self):
        step = timedelta(seconds=self.chance.choice([0, 1, 100, 200, 4000, 90_000]))
        for writer, began in list(self.began.items()):
            if self.now + step - began > LONGEST:
                self.commit(writer)
        self.now += step

    def set_clocks_back(self):
        self.offset = timedelta(hours=1)

    def back_up(self):
        self.sql("DROP TABLE IF EXISTS backup")
        self.sql("CREATE TABLE backup AS SELECT * FROM source")
        self.has_backup = True

    def restore(self):
        self.commit_all()
        self.sql("DELETE FROM source")
        self.sql("INSERT INTO source SELECT * FROM backup")
        if "sequence" in self.kind:
            self.sql("SELECT setval('versions', max(stamp)) FROM source")


class World:
    def __init__(self, postgres, feed, kind, chance, connections):
        self.feed, self.chance, self.files = feed, chance, 0
        shop = self.shop = Shop(postgres, kind, feed not in ("table", "query"), chance, connections)
        columns = {"id": "int64", "stamp": (KINDS | WITH_NO_LAG)[kind][0], "kg": "int64"}
        order_by = "stamp"
        if feed == "files":
            columns, order_by = columns | {"step": "int64"}, ["stamp", "step"]
        self.ports = {"lake": Mortal(dr.Lake("lake"), broken=False), "copy": Mortal(postgres("copy"), broken=False)}
        self.product = dr.Product(
            "orders",
            self.source(postgres, kind),
            contract=dr.Contract(columns, key="id"),
            changes=dr.Changes(order_by, deleted="gone", lag=0 if kind in WITH_NO_LAG else None),
            rules={"weighs": dr.Rule("kg >= 0", "quarantine", 1)},
            outputs=self.ports,
        )
        self.exported, self.unsent, self.is_restored = 0, [], False
        shop.sql(f"INSERT INTO source VALUES (0, {shop.stamp(shop.now)}, 0, false)")

    def source(self, postgres, kind):
        def since(cursor):
            test = "true" if cursor is None else f"stamp > '{cursor}'"
            return [
                dict(zip(COLUMNS.split(", "), row, strict=True))
                for row in self.shop.sql(f"SELECT {COLUMNS} FROM source WHERE {test}")
            ]

        first = {
            "date": datetime(2020, 1, 1).date(),
            "local": datetime(2020, 1, 1),
            "seconds": datetime(2020, 1, 1, tzinfo=UTC),
        }

        @dlt.resource
        def resource(stamp=dlt.sources.incremental("stamp", first.get(kind, 0))):  # noqa: B008
            yield since(stamp.start_value)

        query = postgres(query="SELECT * FROM source WHERE stamp > $cursor")
        return {"table": postgres("source"), "query": query, "function": since, "dlt": resource}.get(self.feed)

    def export(self, rows, steps):
        self.files += 1
        with Path(name := f"{self.files}.csv").open("w", newline="") as stream:
            lines = [(*row, step) for row, step in zip(rows, steps, strict=True)]
            csv.writer(stream).writerows([(*COLUMNS.split(", "), "step"), *lines])
        return name

    def run(self, full=False, **options):
        """Return the result of a pull or, for files, of all that have not been published yet, in any order."""
        if self.feed != "files":
            return dr.run(self.product, full=full, stop_on_failure=False, **options)
        log = self.shop.committed
        self.unsent.append(self.export(log[self.exported :], range(self.exported, len(log))))
        self.exported = len(log)
        if not full:
            self.chance.shuffle(self.unsent)
        for name in list(self.unsent) if dr.Lake("lake").products() else []:
            result = dr.run(self.product, name, stop_on_failure=False, **options)
            if not result.ok:
                return result
            self.unsent = [other for other in self.unsent if other != name]
        if not full:
            return result
        rows, steps = self.shop.rows(), {row[0]: step for step, row in enumerate(log)}
        name = self.export(rows.values(), [steps.get(id, 0) for id in rows])
        trial, waiver = dr.check(self.product, name, full=True), None
        if self.is_restored and not trial.ok:
            waiver = dr.Waiver("order:stamp", trial.digest, "team:ops", "The source was restored")
        return dr.run(self.product, name, full=True, waiver=waiver, stop_on_failure=False)

    def pull(self, full=False, **options):
        with contextlib.suppress(Killed):
            result = self.run(full, **options)
            assert result.status != "blocked", result
            # A pull that has found nothing commits nothing, so it does not learn that it was overtaken.
            if result.ok and (result.status == "published" or result.release == dr.Lake("lake").release("orders")):
                self.is_restored = self.is_restored and not full
                self.compare(result, full)
            return result

    def read_in_full(self):
        return self.pull(full=True)

    def pull_overtaken(self):
        """Writers commit, and another pull comes and goes, between this one's gate and its commit."""
        others = [self.pull]

        def overtake(event):
            if event.state == "checked" and others:
                self.shop.write()
                self.shop.commit_all()
                # The other pull must make a release, or it overtakes nothing.
                stamp = self.shop.stamp(self.shop.now)
                if self.shop.is_log:
                    stamp = f"greatest({stamp}, stamp)"
                self.shop.sql(f"UPDATE source SET kg = kg + 1, stamp = {stamp} WHERE id = 0")
                others.pop()()

        if (
            self.feed != "files"
            and not self.is_restored
            and not any(port.broken or port.then for port in self.ports.values())
        ):
            self.pull(self.chance.random() < 0.3, progress=overtake)
        elif self.feed == "files" and not self.is_restored:
            self.pull(progress=lambda event: event.state == "checked" and others and others.pop()())

    def restore(self):
        if self.shop.has_backup:
            self.shop.restore()
            self.is_restored = True

    def kill(self):
        self.chance.choice(list(self.ports.values())).then = Killed()

    def break_port(self):
        self.chance.choice(list(self.ports.values())).broken = True
        self.pull()
        self.repair()

    def repair(self):
        for port in self.ports.values():
            port.broken, port.then = False, None

    def compare(self, result, is_full):
        held = {row["id"]: (row["id"], row["stamp"], row["kg"]) for row in result.release.collect().to_pylist()}
        assert self.shop.sql("SELECT id, stamp, kg FROM copy ORDER BY id") == sorted(held.values())
        assert all(row[2] >= 0 for row in held.values())
        if self.is_restored:
            return
        source = {id: row[:3] for id, row in self.shop.rows().items() if not row[3]}
        deleted = {id for id, row in self.shop.rows().items() if row[3]}
        good = {id: row for id, row in source.items() if row[2] >= 0}
        bad = set(source.values()) - set(good.values())
        waiting = {(row["id"], row["stamp"], row["kg"]) for row in result.quarantined().to_pylist()}
        assert {id: held.get(id) for id in good} == good
        assert deleted.isdisjoint(held)
        assert waiting >= bad
        assert (result.checks["weighs"].status == "warning") == bool(waiting)
        if is_full or self.feed == "files":
            assert (held.keys() <= source.keys(), waiting) == (True, bad)

    def play(self, count):
        shop = self.shop
        moves = {shop.begin: 2, shop.write: 14, shop.commit: 8, shop.tick: 6, shop.set_clocks_back: 1, shop.back_up: 1}
        moves |= {
            self.pull: 7,
            self.read_in_full: 1.5,
            self.pull_overtaken: 1.5,
            self.restore: 0.5,
            self.kill: 1,
            self.break_port: 1,
        }
        assert self.read_in_full().ok
        for move in self.chance.choices(list(moves), list(moves.values()), k=count):
            move()
        shop.commit_all()
        self.repair()
        assert self.pull().ok
        assert self.read_in_full().ok
        assert dr.unfinished_runs(self.product) == []
        assert dr.Lake("lake").verify().ok


@pytest.mark.parametrize("seed", seeds(int(os.environ.get("DATARAFT_HISTORIES", len(PAIRS)))))
def test_the_lake_ends_equal_to_its_source(postgres, seed):
    with contextlib.ExitStack() as connections:
        World(postgres, *PAIRS[seed % len(PAIRS)], random.Random(seed), connections).play(70)
