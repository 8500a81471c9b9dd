"""One story that any choice of features can be put through: a delivery, a bad one, a correction and a rollback."""

import random
from datetime import date, timedelta

import pyarrow as pa

import dataraft_core as dr

FEATURES = ("periods", "changes", "bundle", "view", "history", "waiver", "quarantine", "rollback")
DAY = date(2026, 5, 20)
VIEW = "SELECT day, id, kg, version FROM input WHERE id % 2 = 0"
CONTRACT = dr.Contract(
    {"day": "date", "id": "int64", "kg": dr.Column("int64", min=0), "version": "int64", "sender": "string"}, key="id"
)


def parcels(day, version, factor=1):
    chance, first = random.Random(f"{day} {version}"), day.day * 1000
    return [
        {"day": day, "id": first + n, "kg": factor * chance.randint(20, 60), "version": version, "sender": "Acme"}
        for n in range(200)
    ]


class Story:
    def __init__(self, features, ports, source=pa.Table.from_pylist, **options):
        self.features, self.ports, self.source, self.options = features, ports, source, options
        self.lake = dr.Lake("lake")

    def define(self, ports):
        """The product, or the bundle that it is in."""
        has, rules = self.features.__contains__, {"light": "kg <> 61"}
        if has("history"):
            rules["usual"] = dr.History("block")
        if has("quarantine"):
            rules["whole"] = dr.Rule("kg <> 19", action="quarantine", threshold=0.1)
        later = {name: dr.Output(port, view=VIEW if has("view") else None) for name, port in ports.items()}
        product = dr.Product(
            "parcels",
            contract=CONTRACT,
            rules=rules,
            partition_by=dr.Daily("day") if has("periods") else None,
            changes=dr.Changes(order_by="version") if has("changes") else None,
            outputs={"lake": self.lake, **later},
        )
        if not has("bundle"):
            return product
        same_days = "(SELECT max(day) FROM parcels) = (SELECT max(day) FROM notes)"
        notes = dr.Product("notes", partition_by=product.partition_by, outputs=self.lake)
        return dr.Bundle("depot", [product, notes], rules={"same_days": same_days})

    def deliver(self, rows, ports, **options):
        """Return the run's result, and the product's."""
        day, subject = rows[0]["day"], self.define(ports)
        options |= self.options | {"business_date": day, "stop_on_failure": False}
        if "bundle" not in self.features:
            result = dr.run(subject, self.source(rows), **options)
            return result, result
        note = [{"day": day, "version": rows[0]["version"]}]
        result = dr.run(subject, sources={"parcels": self.source(rows), "notes": note}, **options)
        return result, result.members["parcels"]

    def expect(self, rows):
        """Every port holds these rows of the day, or its view of them."""
        for name, port in {"lake": self.lake, **self.ports}.items():
            held = dr.check(dr.Product("parcels", port), business_date=DAY).collect()
            has_view = "view" in self.features and name != "lake"
            found = sorted((row["id"], row["kg"]) for row in held.to_pylist() if row["id"] >= DAY.day * 1000)
            assert found == [(row["id"], row["kg"]) for row in rows if not (has_view and row["id"] % 2)], name
            assert ("sender" in held.column_names) != has_view, name

    def play(self):
        has, first = self.features.__contains__, parcels(DAY, 1)
        if has("history"):
            for back in range(10, 0, -1):
                self.deliver(parcels(DAY - timedelta(back), 1), {})[0].raise_for_status()
        published, _ = self.deliver(first, self.ports)
        published.raise_for_status()

        blocked, own = self.deliver(parcels(DAY, 2, factor=100 if has("history") else -1), self.ports)
        assert blocked.status == "blocked", blocked
        assert own.checks["usual" if has("history") else "min:kg"].status == "failed"
        self.expect(first)

        self.expect(self.correct(first))
        if has("rollback"):
            days = [DAY] if has("periods") else None
            dr.rollback(self.define(self.ports), to=published.release, partitions=days, by="team:ops", reason="Wrong")
            self.expect(first)
        assert self.lake.verify().ok

    def correct(self, first):
        """Deliver the day again. Returns the rows that it should then have."""
        has, rows, waiver = self.features.__contains__, parcels(DAY, 3), None
        expected = list(rows)
        if has("quarantine"):
            rows[0]["kg"] = 19
            expected[:1] = first[:1] if has("changes") else []
        if has("waiver"):
            rows[2]["kg"] = 61
            blocked, own = self.deliver(rows, self.ports)
            assert blocked.status == "blocked"
            waiver = dr.Waiver(["light"], digest=own.digest, by="team:ops", reason="Weighed twice")
        result, own = self.deliver(rows, self.ports, waiver=waiver)
        assert result.status == "published", result
        assert own.checks["light"].status == ("waived" if waiver else "passed")
        return expected
