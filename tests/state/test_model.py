"""Random corrections, rollbacks, blocked days, late senders and lost ports on a random graph of products.

The oracle is plain Python. Each row is a set of the deliveries that it was made from, so any change shows downstream.
"""

import itertools
import random
import shutil
import sqlite3
from dataclasses import dataclass
from pathlib import Path

import pytest
from state_support import command, may
from support import file, seeds

import dataraft_core as dr

DAYS, SHOPS = (1, 2, 3, 4), ("a", "b")
PROJECT = """
import dataraft_core as dr
LAKE, DAILY = dr.Lake("lake"), dr.Daily("day", start="2026-05-01", end="2026-05-04")
CONTRACT = dr.Contract({"day": "date", "shop": "string", "mark": dr.Column("string", pattern="[0-9]+")})
PORTS = {"lake": LAKE, "db": dr.Database("sqlite:///port.db", table="tx")}
tx = dr.Product("tx", "in/{shop}/{business_date}.csv", contract=CONTRACT, outputs=PORTS,
                partition_by=[DAILY, dr.Each("shop", ["a", "b"])])
def derived(id, kind, inputs):
    marks = " UNION ".join(f"SELECT unnest(string_split(mark, ' ')) AS m FROM {name}" for name in inputs)
    own = {"whole": "", "daily": "$business_date AS day,", "each": "$business_date AS day, $partition AS shop,"}[kind]
    query = f"SELECT {own} string_agg(DISTINCT m, ' ' ORDER BY m) AS mark FROM ({marks})"
    by = {"whole": None, "daily": DAILY, "each": [DAILY, dr.Each("shop", ["a", "b"])]}[kind]
    return dr.Product(id, inputs, transform=query, partition_by=by, outputs=LAKE)
"""


@dataclass
class Node:
    id: str
    kind: str
    inputs: dict
    """How many days it looks back in each input, by that one's id."""

    @property
    def slices(self):
        days, shops = [None] if self.kind == "whole" else DAYS, SHOPS if self.kind == "each" else [None]
        return list(itertools.product(days, shops))

    def reads(self, own, theirs, lookback):
        is_in_time = None in (own[0], theirs[0]) or own[0] - lookback <= theirs[0] <= own[0]
        return is_in_time and (None in (own[1], theirs[1]) or own[1] == theirs[1])


class World:
    def __init__(self, seed):
        self.chance, self.marks = random.Random(seed), itertools.count(100)
        self.nodes, lines = {"tx": Node("tx", "each", {})}, [PROJECT]
        for number in range(4):
            kind = self.chance.choice(["whole", "daily", "daily", "each"])
            ids = self.chance.sample(list(self.nodes), min(len(self.nodes), self.chance.randint(1, 2)))
            if kind == "each":
                ids = ["tx", *(id for id in ids[:1] if id != "tx")]
            is_dated = {id: "whole" not in (kind, self.nodes[id].kind) for id in ids}
            node = self.nodes[f"p{number}"] = Node(
                f"p{number}", kind, {id: self.chance.randint(0, is_dated[id]) for id in ids}
            )
            inputs = ", ".join(
                f"'{id}': dr.Input({id}, lookback={back}, partial={id == 'tx' and kind != 'each'})"
                for id, back in node.inputs.items()
            )
            lines.append(f"{node.id} = derived('{node.id}', '{kind}', {{{inputs}}})")
        project = dr.load_project(file("project.py", *lines))
        self.products = {id: project.product(id) for id in self.nodes}
        self.published, self.history, self.blocked, self.backup = {}, {}, set(), None

    def start(self):
        late = self.chance.choice(DAYS[1:]), "b"
        for part in self.nodes["tx"].slices:
            if part != late:
                self.deliver(part)
        for node in list(self.nodes.values())[1:]:
            for day, shop in node.slices:
                options = {"business_date": day and may(day), "partition": shop, "upstream": False}
                dr.run(self.products[node.id], stop_on_failure=False, **options)

    def drop(self, part, mark):
        file(f"in/{part[1]}/{may(part[0])}.csv", "day,mark", f"{may(part[0])},{mark}")

    def deliver(self, part, mark=None):
        mark = mark or str(next(self.marks))
        self.drop(part, mark)
        result = dr.run(self.products["tx"], business_date=may(part[0]), partition=part[1], stop_on_failure=False)
        if not result.ok:
            assert result.status == "blocked", result.failure
            self.blocked.add(part)
            return
        self.blocked.discard(part)
        self.published[part] = mark
        self.history.setdefault(part, []).append((result.release, mark))

    def play(self):
        part = self.chance.choice(self.nodes["tx"].slices)
        move = self.chance.choice(["correct", "correct", "again", "block", "roll back", "back up", "restore", "sync"])
        if move in ("correct", "block"):
            self.deliver(part, "bad" if move == "block" else None)
        elif move == "again" and part in self.published:
            self.deliver(part, self.published[part])
        elif move == "roll back" and len(self.history.get(part, ())) > 1:
            release, self.published[part] = self.chance.choice(self.history[part][:-1])
            dr.rollback(
                self.products["tx"], release, partitions=[(may(part[0]), part[1])], by="team:ops", reason="Wrong"
            )
            self.blocked.discard(part)
        elif move == "back up":
            self.backup = shutil.copy("port.db", "backup.db")
        elif move == "restore" and self.backup:
            shutil.copy(self.backup, "port.db")
        elif move == "sync":
            dr.sync(self.products[self.chance.choice(list(self.nodes))])

    def in_lake(self, id):
        if not dr.Lake("lake").releases(id):
            return {}
        rows = dr.Lake("lake").release(id).collect().to_pylist()
        return {(row["day"].day if "day" in row else None, row.get("shop")): set(row["mark"].split()) for row in rows}

    def from_nothing(self):
        """What each slice that the lake has would hold, were it made again in order."""
        made = {"tx": {part: {mark} for part, mark in self.published.items()}}
        for node in list(self.nodes.values())[1:]:
            made[node.id] = {
                own: {
                    mark
                    for id, lookback in node.inputs.items()
                    for theirs, marks in made[id].items()
                    if node.reads(own, theirs, lookback)
                    for mark in marks
                }
                for own in self.in_lake(node.id)
            }
        return made

    def differing(self):
        held = {id: self.in_lake(id) for id in self.nodes}
        return {
            (id, *part)
            for id, slices in self.from_nothing().items()
            for part in slices
            if held[id][part] != slices[part]
        }

    def wrong_at_port(self):
        with sqlite3.connect("port.db") as connection:
            held = {
                (int(day[-2:]), shop): mark for day, shop, mark in connection.execute("SELECT day, shop, mark FROM tx")
            }
        return {("tx", *part) for part, mark in self.published.items() if held.get(part) != mark}

    def named(self):
        found = {kind: set() for kind in ("blocked", "error", "missing", "behind", "stale")}
        for each in dr.status(list(self.products.values())).problems:
            found[each.kind].add((each.product, each.business_date and each.business_date.day, each.partition))
        return found


@pytest.mark.parametrize("seed", seeds(40))
def test_status_names_what_differs_and_its_commands_leave_nothing_that_does(seed):
    world = World(seed)
    world.start()
    for _ in range(10):
        world.play()
        named, differing = world.named(), world.differing()
        assert named["stale"] == differing
        assert (named["blocked"], named["error"]) == ({("tx", *part) for part in world.blocked}, set())
        assert world.wrong_at_port() <= named["behind"]
        lacking = {("tx", *part) for part in world.nodes["tx"].slices if part not in {*world.published, *world.blocked}}
        assert {part for part in named["missing"] if part[0] == "tx"} == lacking

    for part in world.nodes["tx"].slices:
        if part in world.blocked or part not in world.published:
            world.published[part] = str(next(world.marks))
            world.drop(part, world.published[part])
    for _ in world.nodes:
        for finding in dr.status(list(world.products.values())).findings:
            command(finding.action)
    assert (repr(dr.status(list(world.products.values()))), world.differing()) == (
        "All is well with 5 products.",
        set(),
    )
    assert all(set(world.in_lake(id)) == set(node.slices) for id, node in world.nodes.items())
    assert (world.wrong_at_port(), Path("port.db").exists()) == (set(), True)
