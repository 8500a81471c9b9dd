"""Random changes, repeats, blocks, kills, retries, full reads and rollbacks, played against a model of the table."""

import random
import shutil

import pytest
from change_support import feed, held, orders
from support import Killed, Mortal, seeds, slow

import dataraft_core as dr

KEYS = 40


def change(id, at):
    """The one version that a key has at an order."""
    return (id, at) if (id * 7 + at) % 4 == 0 else (id, at, id + at)


class World:
    def __init__(self, database, chance):
        targets = {"lake": dr.Lake("lake"), "warehouse": database, "copy": dr.Parquet("copy.parquet")}
        self.ports = {name: Mortal(target, broken=False) for name, target in targets.items()}
        self.product, self.chance = orders(outputs=self.ports), chance
        self.latest, self.sent, self.tables, self.releases, self.now = {}, [], [[]], [], 5

    def table(self):
        return sorted(row for row in self.latest.values() if len(row) == 3)

    def attempt(self, call, *arguments, **options):
        """Make a call that the model has taken already. If it is green, every port has the model's table."""
        self.tables.append(self.table())
        had_to_wait = self.owed_to_lake()
        try:
            result = call(self.product, *arguments, stop_on_failure=False, **options)
        except Killed:
            if had_to_wait and call is dr.run:
                # It may have been killed before its lake, while it finished an earlier run.
                self.attempt(call, *arguments, **options)
            return
        assert result.status != "blocked"
        if result.ok and call is not dr.retry_ports:
            self.assert_all_ports_hold_the_table()
            self.releases.append((result.release, dict(self.latest)))

    def send(self, rows, **options):
        self.sent.append(rows)
        for row in rows:
            if row[1] > self.latest.get(row[0], (0, 0))[1]:
                self.latest[row[0]] = row
        self.attempt(dr.run, feed(*rows), **options)

    def deliver(self):
        self.now += 1
        if not self.is_rolling_back():
            count = self.chance.choice([1, 3, 20])
            self.send([change(self.chance.randrange(KEYS), self.chance.randint(1, self.now)) for _ in range(count)])

    def repeat(self):
        if self.sent and not self.is_rolling_back():
            rows = self.chance.choice(self.sent)
            trial, waiver = dr.check(self.product, feed(*rows)), None
            if "withdrawn" in trial.checks:
                waiver = dr.Waiver(["withdrawn"], digest=trial.digest, by="team:ops", reason="A test")
            self.send(rows, waiver=waiver)

    def deliver_blocked(self):
        before = [held(port.target) for port in self.ports.values()]
        result = dr.run(self.product, feed((0, self.now + 1, -1), (1, self.now + 1)), stop_on_failure=False)
        assert result.status == "blocked"
        assert [held(port.target) for port in self.ports.values()] == before

    def read_in_full(self):
        if self.table() and not self.owed_to_lake():
            kept = self.chance.sample(self.table(), max(1, len(self.table()) - 2))
            for row in set(self.table()) - set(kept):
                del self.latest[row[0]]
            self.attempt(dr.run, feed(*kept), full=True)
            # An old version that comes before the lake has the full read is still old, so it stays out.
            while self.owed_to_lake():
                self.repair()
                self.retry()

    def roll_back(self):
        kept = [(release, rows) for release, rows in self.releases if release in dr.Lake("lake").releases("orders")]
        if kept and not self.owed_to_lake():
            release, latest = self.chance.choice(kept)
            self.latest, self.sent = dict(latest), [*self.sent, []]
            self.attempt(dr.rollback, release, by="team:ops", reason="A test")

    def owed_to_lake(self):
        return any(run["ports"]["lake"] != "published" for run in dr.unfinished_runs(self.product))

    def is_rolling_back(self):
        """A delivery that an unfinished rollback overtakes is refused."""
        return self.sent[-1:] == [[]] and self.owed_to_lake()

    def retry(self):
        if waiting := dr.unfinished_runs(self.product):
            self.attempt(dr.retry_ports, self.chance.choice(waiting)["run_id"])

    def clean(self):
        shutil.rmtree(".dataraft", ignore_errors=True)
        if self.releases and not self.is_rolling_back():
            dr.Lake("lake").clean(keep=2, apply=True)

    def break_port(self):
        self.chance.choice(list(self.ports.values())).broken = True

    def repair(self):
        for port in self.ports.values():
            port.broken = port.broken and self.chance.random() < 0.2

    def doom(self):
        self.chance.choice(list(self.ports.values())).then = self.chance.choice([Killed(), ConnectionError()])

    def assert_all_ports_hold_the_table(self):
        for name, port in self.ports.items():
            assert held(port.target) == self.table(), name

    def finish(self):
        for port in self.ports.values():
            port.broken, port.then = False, None
        for _ in range(2 * len(dr.unfinished_runs(self.product))):
            self.retry()
        assert dr.unfinished_runs(self.product) == []
        self.assert_all_ports_hold_the_table()
        assert dr.Lake("lake").verify().ok


@pytest.mark.parametrize("seed", seeds(3))
@pytest.mark.parametrize("db", ["sqlite", slow("duck"), slow("postgres")], indirect=True)
def test_all_ports_end_as_the_model_says(db, seed, monkeypatch):
    monkeypatch.setattr("dataraft_core.delivery.pieces.PIECE_ROWS", 4)
    monkeypatch.setattr("dataraft_core.changes.placement.EFFORT", seed)
    chance = random.Random(f"{db.name} {seed}")
    world = World(db("orders", mode="upsert" if seed == 1 else "replace"), chance)
    moves = {
        world.deliver: 9,
        world.repeat: 2,
        world.retry: 3,
        world.break_port: 2,
        world.repair: 4,
        world.doom: 3,
        world.read_in_full: 1,
        world.roll_back: 1,
        world.clean: 1,
        world.deliver_blocked: 1,
    }
    for move in [world.deliver, *chance.choices(list(moves), list(moves.values()), k=45)]:
        move()
        for port in world.ports.values():
            assert held(port.target) in world.tables
    world.finish()
