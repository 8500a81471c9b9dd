"""Drafts from many files, folders and tables, and what the lake later says about them."""

import random
from datetime import date, timedelta
from pathlib import Path

import pytest
from support import file

import dataraft_core as dr


def product(id=None):
    return dr.load_project().product(id)


def arrive(days, dated=True, price=1):
    for number in days:
        day, chance = date(2026, 5, 1) + timedelta(number), random.Random(number)
        lines = [
            f"{day}," * dated + f"{id},{chance.choice(['north', 'south'])},{price * chance.uniform(5, 50):.2f},0"
            for id in range(chance.randint(95, 105))
        ]
        file(f"inbox/orders_{day:%Y%m%d}.csv", "day," * dated + "id,shop,amount,rain", *lines)


@pytest.mark.parametrize("given", ["inbox", "'inbox/*.csv'", "inbox/orders_20260501.csv inbox/orders_20260503.csv"])
@pytest.mark.parametrize("dated", [True, False])
def test_a_date_in_the_names_makes_each_file_a_period(dataraft, given, dated):
    arrive([0, 2], dated)
    answer = dataraft(f"init {given}")
    column = "day" if dated else "business_date"
    assert (answer.suggested, product().contract.key) == ("run orders --date 2026-05-01..2026-05-03", (column, "id"))
    arrive([1], dated)
    assert dataraft(answer.suggested).code == 0
    assert len(dr.Lake("lake").release("orders").partitions()) == 3


def test_monthly_files_and_files_with_no_date(dataraft):
    for month in (4, 5):
        file(f"ledger 2026-0{month}.csv", "booked,fee", f"2026-0{month}-17,3")
        file(f"parts/part-1{month}.csv", "sku,kg", f"A{month},3")
    assert dataraft(dataraft("init 'ledger 2026-04.csv' 'ledger 2026-05.csv'").suggested).code == 0
    assert dataraft(dataraft("init parts").suggested).code == 0
    assert (product("ledger").period.unit, dr.Lake("lake").release("part").rows) == ("month", 2)
    file("parts/part-3.csv", "a,b", "1,2")
    assert "No one path names just these" in dataraft("init parts/part-14.csv parts/part-3.csv --id x").err


def test_only_types_and_the_key_block_and_the_rest_warns_with_its_evidence(dataraft):
    arrive([0])
    dataraft("init inbox")
    types = {name: column.type for name, column in product().columns.items()}
    assert (types["amount"], types["rain"]) == ("decimal(18,2)", "decimal(18,6)")
    assert "a delivery had.\n      enough_rows:" in Path("dataraft.yaml").read_text()
    file("inbox/orders_20260502.csv", "day,id,shop,amount,rain", "2026-05-02,1,,2,0.3")
    checks = dataraft("check -d 2026-05-02 --json").json["checks"]
    assert {check["name"] for check in checks if check["status"] == "warning"} == {"enough_rows"}
    file("inbox/orders_20260502.csv", "day,id,shop,amount,rain", "2026-05-02,1,a,lots,0")
    assert dataraft("check -d 2026-05-02").code == 3


def test_a_table_is_added_to_a_project_that_keeps_its_text(dataraft, db, monkeypatch):
    monkeypatch.setenv("DATABASE_OF_ORDERS", db.url)
    mine = "# Ours\r\nproducts:   # all of them\r\n    other:\r\n        source: other.csv\r\nlake: lake\r\n"
    Path("dataraft.yaml").write_bytes(mine.encode())
    db.sql("CREATE TABLE orders (id BIGINT, total FLOAT8)", "INSERT INTO orders VALUES (1, 2.5), (2, 3)")
    assert dataraft(dataraft(f"init {db.url} --table orders").suggested).code == 0
    lines = Path("dataraft.yaml").read_bytes().decode().splitlines(keepends=True)
    assert "".join(lines[:2] + lines[-3:]) == mine
    assert (product("orders").contract.key, dr.Lake("lake").release("orders").rows) == (("id",), 2)


def test_a_password_is_not_written_down(dataraft, postgres):
    postgres.sql("CREATE TABLE orders AS SELECT 1 AS id")
    answer = dataraft(f"init {postgres.url} --table orders")
    assert "@" not in answer.out + Path("dataraft.yaml").read_text()
    assert "DATABASE_OF_ORDERS" in dataraft(answer.suggested).err


def test_the_lake_later_suggests_promises_and_backs_the_history(dataraft):
    arrive(range(11))
    arrive([11], price=100)
    dataraft("init inbox")
    dataraft("run -d 2026-05-01..2026-05-03")
    assert "need 8 deliveries" in dataraft("contract suggest").err
    dataraft("run -d 2026-05-04..2026-05-12")
    suggested = dataraft("contract suggest").words
    assert all(each in suggested for each in ("allowed: [north, south]", "min: 0", "rule enough_rows {action: block}"))
    assert dataraft("backtest --planted 1 --json --html page.html").json["blocked"] == ["2026-05-12"]
    dataraft("status --html status.html")
    for page in (Path("page.html").read_text(), Path("status.html").read_text()):
        assert ("<polyline" in page, "amount: its" in page) == (True, True)

    Path("dataraft.yaml").write_text(Path("dataraft.yaml").read_text().replace("history: warn", "history: block"))
    arrive([12], price=100)
    blocked = dataraft("run -d 2026-05-13")
    waiving = blocked.suggested.replace("WHO", "team:shop").replace("WHY", "Yen")
    assert (blocked.code, "--new-normal" in blocked.out, dataraft(f"{waiving} --new-normal").code) == (3, True, 0)
    arrive([13], price=100)
    assert "and has 1" in dataraft("run -d 2026-05-14").words


@pytest.mark.parametrize(
    ("names", "path", "unit"),
    [
        (["orders_20260301_061512.csv"], "d/orders_{business_date:%Y%m%d}_*.csv", "day"),
        (["2026-03/o_2026-03-01.csv"], "d/{business_date:%Y-%m}/o_{business_date}.csv", "day"),
        (["2026-03-01/o.csv", "2026-03-02/o.csv"], "d/{business_date}/o.csv", "day"),
        (["o_2026-01-01.csv", "o_2026-02-01.csv"], "d/o_{business_date}.csv", "month"),
        (["sales_jan.csv", "sales_jun.csv"], "d/sales_*.csv", None),
        (["store_200112.csv"], "d/store_200112.csv", None),
    ],
)
def test_the_drafted_path_fits_the_next_file(dataraft, names, path, unit):
    for name in names:
        file(f"d/{name}", "sku,kg", "A,3" if unit else f"{name},3")
    assert dataraft(dataraft("init d").suggested).code == 0
    assert (product().source.path.endswith(path), product().period and product().period.unit) == (True, unit)
    assert not product().source.allow_repeats


def test_a_file_with_a_late_row_is_dated_by_its_name(dataraft):
    file("d/o_2026-03-01.csv", "day,kg", "2026-03-01,1")
    file("d/o_2026-03-02.csv", "day,kg", "2026-03-02,1", "2026-03-01,2")
    assert (dataraft(dataraft("init d").suggested).code, product().period.column) == (0, "business_date")
