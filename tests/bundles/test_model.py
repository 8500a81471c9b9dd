"""Random deliveries, blocks, failed ports, kills, retries and rollbacks of a bundle, played against a model."""

import contextlib
import random
import shutil

import pytest
from bundle_support import close, sums
from support import Killed, Mortal, seeds, slow, table

import dataraft_core as dr


def rows(total, parts):
    return {"orders": table(id=[1], total=[total]), "lines": table(order_id=[1] * parts, net=[total // parts] * parts)}


class World:
    """A state is a total and the number of lines that make it up. The model is the states that were accepted."""

    def __init__(self, db, chance):
        self.db, self.chance, self.lake = db, chance, dr.Lake("lake")
        targets = [self.lake, self.lake, db("orders"), db("lines"), dr.Parquet("lines.parquet")]
        self.ports = [Mortal(target, broken=False) for target in targets]
        orders, lines = close().members
        orders = orders.replace(outputs={"lake": self.ports[0], "warehouse": self.ports[2]})
        lines = lines.replace(
            rules={"known": dr.Reference("order_id", orders, "id")},
            outputs={"lake": self.ports[1], "warehouse": self.ports[3], "copy": self.ports[4]},
        )
        self.bundle = close().replace(members=[orders, lines])
        self.accepted, self.releases = [], []

    def in_lake(self):
        release = self.lake.bundle("close")
        assert dict(release) == {id: self.lake.release(id) for id in release}
        orders, lines = sums(release)
        assert orders == lines
        return orders, release["lines"].rows

    def in_database(self):
        [(orders,)], lines = self.db.rows("total", "orders"), self.db.rows("net", "lines")
        assert orders == sum(net for (net,) in lines)
        return orders, len(lines)

    def attempt(self, state, call, *arguments, **options):
        """Make a call. If it is green, every port has its state."""
        self.accepted.append(state)
        with contextlib.suppress(Killed):
            result = call(self.bundle, *arguments, stop_on_failure=False, **options)
            if result.ok:
                assert self.in_lake() == self.in_database() == state
                self.releases.append((result.release, state))

    def deliver(self):
        state = (6 * self.chance.randint(1, 3), self.chance.randint(1, 3))
        self.attempt(state, dr.run, sources=rows(*state))

    def deliver_lines(self):
        state = (self.in_lake()[0], self.chance.randint(1, 3))
        self.attempt(state, dr.run, sources={"lines": rows(*state)["lines"]}, members=["lines"])

    def deliver_blocked(self):
        before, sources = self.in_lake(), {**rows(6, 1), "lines": rows(12, 1)["lines"]}
        assert dr.run(self.bundle, sources=sources, stop_on_failure=False).status == "blocked"
        assert self.in_lake() == before

    def roll_back(self):
        if kept := [each for each in self.releases if each[0] in self.lake.bundle_releases("close")]:
            release, state = self.chance.choice(kept)
            self.attempt(state, dr.rollback, release, by="team:ops", reason="A test")

    def retry(self):
        if waiting := dr.unfinished_runs(self.bundle):
            with contextlib.suppress(Killed):
                dr.retry_ports(self.bundle, self.chance.choice(waiting)["run_id"], stop_on_failure=False)

    def clean(self):
        shutil.rmtree(".dataraft", ignore_errors=True)
        dr.clean(self.bundle, keep=2, apply=True)

    def break_port(self):
        self.chance.choice(self.ports).broken = True

    def repair(self):
        for port in self.ports:
            port.broken = port.broken and self.chance.random() < 0.2

    def doom(self):
        self.chance.choice(self.ports).then = self.chance.choice([Killed(), ConnectionError()])

    def finish(self):
        for port in self.ports:
            port.broken, port.then = False, None
        for _ in dr.unfinished_runs(self.bundle):
            self.retry()
        assert dr.unfinished_runs(self.bundle) == []
        copy = dr.check(dr.Product("copy", "lines.parquet")).collect()["net"].to_pylist()
        assert self.in_lake() == self.in_database() == (sum(copy), len(copy))
        assert self.lake.verify().ok


@pytest.mark.parametrize("seed", seeds(3))
@pytest.mark.parametrize("db", ["sqlite", slow("duck"), slow("postgres")], indirect=True)
def test_the_lake_and_the_database_always_hold_one_accepted_state(db, seed):
    chance = random.Random(f"{db.name} {seed}")
    world = World(db, chance)
    moves = {
        world.deliver: 8,
        world.deliver_lines: 3,
        world.retry: 3,
        world.break_port: 2,
        world.repair: 4,
        world.doom: 3,
        world.roll_back: 2,
        world.clean: 1,
        world.deliver_blocked: 1,
    }
    for move in [world.deliver, *chance.choices(list(moves), list(moves.values()), k=45)]:
        move()
        assert world.in_lake() in world.accepted
        assert world.in_database() in world.accepted
    world.finish()
