"""The history rule in runs: its baseline, its verdicts, waivers, and what it stores."""

import shutil
from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from dagster_support import Location, check_of, colours
from support import files_here

import dataraft_core as dr

FIRST, WHO = date(2026, 3, 2), {"by": "team:finance", "reason": "It is right"}


def sales(number, rows=300, price=1, day=None):
    random = np.random.default_rng(number)
    rows += int(random.integers(-10, 10))
    columns = {
        "day": [day or FIRST + timedelta(number)] * rows,
        "id": np.arange(rows) + 100_000 * number,
        "shop": random.choice(["north", "south", "secret-east"], rows),
        "quantity": random.geometric(0.4, rows),
        "amount": np.round(price * random.lognormal(3, 0.5, rows), 2),
    }
    return pa.table(columns)


def daily(action="block", **options):
    defaults = {"rules": {"usual": dr.History(action)}, "partition_by": dr.Daily("day", start=FIRST), "outputs": "lake"}
    return dr.Product("sales", **(defaults | options))


def send(product, number, rows=None, call=dr.run, **options):
    rows = sales(number) if rows is None else rows
    day = FIRST + timedelta(number) if product.period else None
    return call(product, rows, **{"business_date": day, "stop_on_failure": False, **options})


def fill(product, days=10):
    return [send(product, number) for number in range(days)]


def usual(result):
    return result.checks["usual"]


def with_column(rows, name, cells):
    return rows.set_column(rows.column_names.index(name), name, cells)


def test_too_little_history_is_skipped_with_the_count():
    results = fill(daily())
    assert [usual(result).status for result in results] == ["skipped"] * 8 + ["passed"] * 2
    assert (usual(results[3]).message, results[3].status) == ("needs 8 earlier deliveries, and has 3", "published")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda rows: rows.slice(0, 140), "140 rows came, where about"),
        (lambda rows: pa.concat_tables([rows, rows]), "50% of the rows repeat another"),
        (lambda rows: sales(10, price=100), "amount: its"),
        (lambda rows: with_column(rows, "amount", pa.nulls(rows.num_rows, pa.float64())), "amount: it is empty"),
        (lambda rows: with_column(rows, "quantity", pa.repeat(1, rows.num_rows)), "quantity: it has one value"),
        (lambda rows: with_column(rows, "shop", pc.utf8_upper(rows["shop"])), "shop: "),
        (lambda rows: rows.filter(pc.field("shop") != "north"), "shop: a value is absent"),
        (lambda rows: rows.drop_columns("amount"), "amount: the column is absent"),
        (lambda rows: with_column(rows, "amount", pc.negate(rows["amount"])), "amount: "),
        (lambda rows: sales(7, day=FIRST + timedelta(10)), "those of 2026-03-09 again"),
    ],
)
def test_a_gross_fault_blocks_or_warns_and_teaches_nothing(spoil, words):
    fill(daily())
    before, rows = files_here(), spoil(sales(10))
    warned = send(daily("warn"), 10, rows, dr.check)
    assert (warned.status, usual(warned).status, files_here()) == ("completed", "warning", before)
    for _ in range(2):
        blocked = send(daily(), 10, rows)
        assert (blocked.status, words in usual(blocked).message) == ("blocked", True)
    assert "unlike the earlier deliveries" in Path(blocked.report_file).read_text()
    assert usual(send(daily(), 10)).status == "passed"


def test_a_weak_finding_only_warns_and_an_ignored_column_has_none():
    fill(daily())
    rows = sales(10)
    rows = with_column(rows, "amount", pc.if_else(pa.array(np.arange(rows.num_rows) % 4 == 0), None, rows["amount"]))
    result = send(daily(), 10, rows, dr.check)
    assert (result.ok, usual(result).status) == (True, "warning")
    assert usual(result).message.endswith("amount: 25% of it is empty, where about 0% was expected")
    assert usual(send(daily(rules={"usual": dr.History(ignore="amount")}), 10, rows)).status == "passed"


def test_a_backfill_never_sees_the_future_and_a_correction_not_itself():
    product = daily()
    for number in [*range(10), *range(11, 30)]:
        send(daily(rules={}), number, sales(number, price=1 if number < 10 else 100))
    assert [usual(send(product, 10)).status for _ in range(2)] == ["passed"] * 2
    assert usual(send(product, 4)).message.endswith("has 4")


def test_a_waived_delivery_stays_out_unless_it_is_the_new_normal():
    product = daily()
    fill(product)
    for number in range(10, 20):
        blocked = send(product, number, sales(number, price=100))
        assert blocked.status == "blocked"
        waiver = dr.Waiver("usual", digest=blocked.digest, new_normal=number == 19, **WHO)
        assert usual(send(product, number, sales(number, price=100), waiver=waiver)).status == "waived"
    shutil.rmtree("lake/products/sales/_dataraft/profiles")
    later = [usual(send(product, number, sales(number, price=100))).status for number in range(20, 28)]
    assert later == ["skipped"] * 7 + ["passed"]
    assert send(product, 28).status == "blocked"


def test_a_lasting_change_warns_twice_and_a_new_column_not_at_all():
    product = daily("warn")
    fill(product, 30)
    statuses = []
    for number in range(30, 42):
        rows = sales(number, rows=900)
        statuses.append(usual(send(product, number, rows.append_column("note", rows["shop"]))).status)
    assert statuses == ["warning"] * 2 + ["passed"] * 10


@pytest.mark.parametrize(
    ("period", "start_of"),
    [
        (dr.Hourly("day"), lambda n: datetime(2026, 3, 2) + timedelta(hours=n)),
        (dr.Weekly("day"), lambda n: FIRST + timedelta(weeks=n)),
        (dr.Monthly("day"), lambda n: date(2025 + n // 12, n % 12 + 1, 1)),
        (None, lambda n: FIRST + timedelta(n)),
        ("day", lambda n: FIRST + timedelta(n)),
    ],
)
def test_each_kind_of_period_and_whole_tables(period, start_of):
    product = daily(partition_by=period)

    def deliver(number, **how):
        day = start_of(number) if product.period else None
        day = f"{day:%Y-%m-%dT%H:%M}Z" if isinstance(day, datetime) else day
        return send(product, number, sales(number, day=start_of(number), **how), business_date=day)

    assert [usual(deliver(number)).status for number in range(14)][8:] == ["passed"] * 6
    assert (deliver(14, price=100).status, deliver(14, rows=100).status) == ("blocked", "blocked")


def test_the_same_undated_table_again_only_warns_and_an_older_one_blocks():
    product = daily(partition_by=None)
    fill(product)
    assert send(product, 3).status == "blocked"
    assert usual(send(product, 9)).status == "warning"


def test_what_good_tables_do_now_and_then_is_not_blocked():
    def quarterly(number):
        rows = sales(number)
        return rows.append_column("quarter", pa.repeat("Q1" if number < 12 else "Q2", rows.num_rows))

    def closed_on_sundays(number):
        rows = sales(number)
        return rows if number % 7 != 6 else with_column(rows, "shop", pa.repeat("north", rows.num_rows))

    def snapshot(number):
        return sales(0, day=FIRST + timedelta(number)).slice(0, 250 + min(number, 11))

    def with_spike(number):
        return sales(number, rows=1500 if number == 12 else 300)

    for rows_of in (quarterly, closed_on_sundays, snapshot, with_spike):
        product = daily(outputs=rows_of.__name__)
        assert {send(product, number, rows_of(number)).status for number in range(15)} == {"published"}, rows_of


def test_changes_are_compared_with_earlier_changes():
    columns = {"day": "date", "id": "int64", "shop": "string", "quantity": "int64", "amount": "float64"}
    product = daily(partition_by=None, contract=dr.Contract(columns, key="id"), changes=dr.Changes("day"))
    send(product, 0, sales(0, rows=20_000))
    assert usual(fill(product, 11)[-1]).status == "passed"
    shutil.rmtree("lake/products/sales/_dataraft/profiles")
    assert send(product, 11, sales(11, price=100)).status == "blocked"
    assert usual(send(product, 10)).status == "passed"
    assert usual(send(product, 11, sales(11, rows=3000))).status == "warning"


def test_a_holiday_of_the_calendar_widens_the_limit_on_rows():
    holiday = FIRST + timedelta(21)
    period = dr.Daily("day", start=FIRST, calendar=dr.Calendar(range(7), holidays=[holiday]))
    for product, status in ((daily(outputs="plain"), "warning"), (daily(partition_by=period), "passed")):
        fill(product, 20)
        assert usual(send(product, 20, sales(20, rows=210))).status == status


def test_profiles_are_made_in_the_gate_or_later_alike_and_cleaned_with_their_files(small_pieces, monkeypatch):
    monkeypatch.setattr("dataraft_core.delivery.pieces.PIECE_ROWS", 70)
    monkeypatch.setattr("dataraft_core.delivery.sample.SAMPLE_ROWS", 100)
    product, folder = daily(), Path("lake/products/sales/_dataraft/profiles")
    fill(product, 3)
    in_the_gate = {path.name: path.read_text() for path in folder.iterdir()}
    shutil.rmtree(folder)
    send(product, 3)
    assert in_the_gate.items() < {path.name: path.read_text() for path in folder.iterdir()}.items()
    send(product, 3, sales(3, price=2))
    dr.clean(product, keep=1, apply=True)
    assert len(list(folder.iterdir())) == 4


def test_rows_that_are_set_aside_are_not_judged():
    product = daily(rules={"usual": dr.History("block"), "small": dr.Rule("amount < 1000", "quarantine", 0.5)})
    fill(product)
    rows = pa.concat_tables([sales(10, rows=100, price=10_000), sales(10)])
    assert (usual(result := send(product, 10, rows)).status, result.status) == ("passed", "published")


def test_no_cell_value_reaches_the_log_the_evidence_or_dagster():
    fill(daily())
    rows = sales(10).filter(pc.field("shop") != "secret-east")
    result = send(daily("warn"), 10, rows, evidence="evidence")
    assert result.compared["usual"] == {"absent from shop": "secret-east"}
    stored = [*Path("evidence").iterdir(), *Path("lake/products/sales/_delta_log").glob("*.json")]
    assert not any("secret" in path.read_text() for path in stored)
    run = Location(daily(source=rows)).run(day="2026-03-12")
    assert (colours(run)["usual"], "a value is absent" in check_of(run, "usual").description) == ("red", True)
    assert "secret" not in repr(run.all_events)


def test_a_rollback_keeps_the_verdict():
    product = daily(partition_by=None)
    releases = [result.release for result in fill(product)]
    assert usual(dr.rollback(product, releases[8], **WHO)).status == "passed"


def test_a_bundle_is_blocked_by_the_history_of_a_member():
    bundle = dr.Bundle("close", [daily()])

    def deliver(number, **how):
        day = FIRST + timedelta(number)
        return dr.run(bundle, sources={"sales": sales(number, **how)}, business_date=day, stop_on_failure=False)

    assert {deliver(number).status for number in range(9)} == {"published"}
    assert deliver(9, price=100).status == "blocked"


def test_it_needs_a_lake_and_known_columns():
    with pytest.raises(dr.DefinitionError, match="must be a Lake"):
        dr.validate(daily(partition_by=None, outputs="sales.csv"))
    with pytest.raises(dr.DefinitionError, match="ignore= of usual"):
        daily(partition_by=None, contract=dr.Contract({"id": "int64"}), rules={"usual": dr.History(ignore="kg")})
    assert usual(send(daily(outputs=None), 0, call=dr.check)).status == "skipped"


def test_it_is_described_compared_and_exported():
    product = daily(partition_by=None, contract=dr.Contract({"id": "int64"}, version="1"))
    assert dr.inspect(product)["rules"]["usual"]["action"] == "block"
    assert "rule usual" in str(dr.diff_contracts(product.replace(rules={"usual": dr.History()}), product))
    assert "earlier deliveries" in dr.export_odcs_yaml(product)


def test_a_backtest_replays_the_lake_and_writes_nothing():
    for number in range(16):
        send(daily(rules={}), number, sales(number, price=100 if number == 12 else 1))
    before, outcome = files_here(), dr.backtest(daily(rules={}), planted=2)
    assert (outcome.judged, min(outcome.alarms), outcome.blocked) == (8, "2026-03-14", ["2026-03-14"])
    assert (outcome.caught(gross=True) > 0.7, files_here()) == (True, before)
    assert "block would have stopped 1 of 8 deliveries" in str(outcome)


@pytest.mark.slow
def test_a_backtest_names_the_very_days_that_block_stops():
    stopped = []
    for number in range(24):
        rows = sales(number, price=100 if number >= 16 else 1)
        send(daily("warn"), number, rows)
        if not (result := send(daily(outputs="other"), number, rows)).ok:
            stopped.append(str(result.business_date))
    assert (dr.backtest(daily("warn"), planted=0).blocked, len(stopped)) == (stopped, 8)


@pytest.mark.slow
def test_rows_in_clumps_are_quiet_and_a_value_that_is_gone_is_named():
    for number in range(40):
        depots = np.repeat(np.random.default_rng(number).integers(0, 40, 120), 10).astype(str)
        rows = sales(number, 1210).slice(0, 1200).append_column("depot", pa.array(depots))
        assert usual(send(daily(), number, rows)).status in ("skipped", "passed")
    rows = sales(40, 1210).slice(0, 1200).append_column("depot", pa.array(depots))
    send(daily("warn"), 40, rows.filter(pc.field("shop") != "north"))
    assert "“north” is absent" in str(dr.backtest(daily(), planted=0))


def test_one_row_is_a_finding_however_much_the_rows_vary():
    for number, rows in enumerate([60, 900, 70, 500, 850, 60, 300, 900, 65, 700]):
        send(daily("warn"), number, sales(number, rows))
    assert "1 rows came" in usual(send(daily(), 10, sales(10).slice(0, 1))).message


@pytest.mark.parametrize("seed", range(6))
def test_any_columns_can_be_judged(seed):
    random, product = np.random.default_rng(seed), daily("warn", partition_by=None)
    odd = {
        pa.float64(): [0.0, float("nan"), float("inf"), -1e308, 1e-300, None],
        pa.int64(): [0, -(2**63), 2**63 - 1, None],
        pa.string(): ["", "ß", "A" * 500, None],
        pa.bool_(): [True, None],
        pa.binary(): [b"\xff", None],
        pa.decimal128(38, 2): [0, 10**35, None],
        pa.list_(pa.int8()): [[1], [], None],
        pa.date32(): [date.min, date.max, None],
    }
    for _ in range(12):
        rows = int(random.choice([1, 2, 30]))
        columns = {}
        for kind, values in odd.items():
            choices = random.integers(len(values), size=random.integers(1, 4))
            columns[f"c{len(columns)}"] = pa.array([values[n] for n in random.choice(choices, rows)], kind)
        result = dr.run(product, pa.table(columns))
    assert usual(result).status in ("passed", "warning")
    assert dr.backtest(product, planted=4).judged == 4
