"""A small company's May, with what goes wrong in one: once on the command line, and once in Dagster."""

import random
import shutil
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest
from dagster_support import Location, between
from support import file

import dataraft_core as dr
from dataraft_core.cli.main import main

pytestmark = pytest.mark.slow

HOLIDAYS = (1, 14, 25)
WORKING_DAYS = [day for day in range(1, 32) if date(2026, 5, day).weekday() < 5 and day not in HOLIDAYS]


def command(*words):
    with pytest.raises(SystemExit) as ended:
        main(list(words))
    return ended.value.code or 0


class Terminal:
    def run(self, name, first=None, last=None):
        days = ["--date", f"{first}..{last}" if last else first] if first else []
        return command("run", name, *days) == 0

    def finish(self, name, day):
        (waiting,) = dr.unfinished_runs(dr.load_project("dataraft.yaml").product(name))
        return command("retry", waiting["run_id"]) == 0


class Dagster:
    def run(self, name, first=None, last=None):
        selection = {
            "sales": 'key:"*sales*" and not key:"*all_dates"',
            "close": '(key:"*close" or key:"*invoices" or key:"*lines")',
        }
        selection |= {"customers": 'key:"*customers"', "regions": 'key:"*by_region" or key:"*regions"'}
        dates = {"tags": between(first, last)} if last else {"day": first}
        return Location("dataraft.yaml").run(selection=selection[name], **dates).success

    def finish(self, name, day):
        return self.run(name, day)


class Company:
    def __init__(self, folder, database, monkeypatch):
        self.folder, self.database, self.monkeypatch = folder, database, monkeypatch
        self.lake, self.sent = dr.Lake(folder / "shared/lake"), {}
        monkeypatch.setenv("SHARED", str(folder / "shared"))
        monkeypatch.setenv("DATABASE", database.url)
        database.sql(
            "CREATE TABLE shop_customers (id bigint, region text, updated_at timestamptz DEFAULT now())",
            "INSERT INTO shop_customers VALUES (1, 'north'), (2, 'south')",
        )
        self.start_container("first")

    def start_container(self, name):
        """Only the shared folder and the database are as before."""
        shutil.copytree(Path(__file__).with_name("company"), self.folder / name)
        self.monkeypatch.chdir(self.folder / name)

    def vendor_sends(self, day, rows=200, seed=0):
        chance = random.Random(f"{day} {seed}")
        self.sent[day] = [Decimal(chance.randrange(500, 5000)) / 100 for _ in range(rows)]
        lines = (
            f"{day * 1000 + n},2026-05-{day:02},{n % 2 + 1},buyer{n}@example.org,{amount}"
            for n, amount in enumerate(self.sent[day])
        )
        file(self.folder / f"shared/inbox/sales_2026-05-{day:02}.csv", "id,day,customer,buyer,amount", *lines)

    def accounts_send(self, *lines):
        file(self.folder / "shared/inbox/invoices_202605.csv", "id,day,total", "1,2026-05-29,30.00")
        file(self.folder / "shared/inbox/lines_202605.csv", "invoice,day,net", *lines, "Total,,30.00")

    @property
    def total_sent(self):
        return sum(map(sum, self.sent.values()))

    def totals(self):
        """The sales in the lake, in the warehouse and at the partner."""
        [(stored,)] = self.database.sql("SELECT sum(amount)::text FROM sales")
        shared = "".join(path.read_text() for path in self.folder.glob("shared/outbox/*.csv"))
        assert "@" not in shared
        partner = sum(Decimal(line.split(",")[2]) for line in shared.splitlines() if line[0].isdigit())
        return sum(self.lake.release("sales").collect()["amount"].to_pylist()), Decimal(stored), partner


@pytest.mark.parametrize("tool", [Terminal(), Dagster()], ids=["terminal", "dagster"])
def test_a_month(tool, postgres, tmp_path, monkeypatch):
    company = Company(tmp_path, postgres, monkeypatch)
    assert tool.run("customers")
    for day in WORKING_DAYS[:-2]:
        company.vendor_sends(day)
    assert tool.run("sales", "2026-05-04", "2026-05-27")
    so_far = company.total_sent

    # Half a file stays out of every port.
    company.vendor_sends(28, rows=90)
    assert not tool.run("sales", "2026-05-28")
    assert company.totals() == (so_far,) * 3
    company.vendor_sends(28)
    assert tool.run("sales", "2026-05-28")

    # The warehouse is down, and then the container is replaced.
    company.vendor_sends(29)
    with postgres.down():
        assert not tool.run("sales", "2026-05-29")
    company.start_container("second")
    assert tool.finish("sales", "2026-05-29")
    assert company.totals() == (company.total_sent,) * 3
    assert command("status", "sales", "--date", "2026-05") == 0

    # The close lacks a line at first.
    company.accounts_send("1,2026-05-29,10.00")
    assert not tool.run("close", "2026-05-01")
    assert company.lake.releases("invoices") == []
    company.accounts_send("1,2026-05-29,10.00", "1,2026-05-29,20.00")
    assert tool.run("close", "2026-05-01")
    assert company.lake.bundle("close")["lines"].rows == 2

    # A late correction reaches every port and dbt, and leaves the frozen report as it was.
    assert command("report", "freeze", "may", "revenue", "--date", "2026-05") == 0
    reported = company.total_sent
    company.vendor_sends(12, seed=1)
    postgres.sql("UPDATE shop_customers SET region = 'north', updated_at = now() WHERE id = 2")
    assert tool.run("sales", "2026-05-12")
    assert tool.run("customers")
    assert tool.run("regions")
    assert company.totals() == (company.total_sent,) * 3
    assert company.lake.release("regions").collect().to_pylist() == [{"region": "north", "amount": company.total_sent}]
    assert command("clean", "--keep", "1", "--apply") == 0
    assert dr.verify_report(company.lake, "may").figures[0].recomputed.value == reported != company.total_sent
    assert company.lake.verify().ok
