import dataclasses
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from support import files_here, table

import dataraft_core as dr
from dataraft_core.metrics.record import seal
from dataraft_core.metrics.report import list_reports

RESTATED = [("north", 1, "7.00", 0.1)]


@pytest.fixture
def figures(revenue, release):
    weight = revenue.replace(name="weight", expression="avg(kg)")
    return [
        dr.measure(revenue, release, at="2026-05-01"),
        dr.measure(revenue, release, by=["day", "shop"]),
        dr.measure(weight, release, where={"till": [1, 3]}),
    ]


@pytest.fixture
def report(lake, figures):
    return dr.freeze_report(lake, "may", figures)


def test_a_report_holds_figures_definitions_checks_and_waivers(lake, report, figures, release):
    stored = dr.read_report(lake, "may")
    assert [each.collect() for each in stored.measurements] == [each.collect() for each in figures]
    assert stored.measurements[0].metric == figures[0].metric.replace(product="sales")
    [entry] = stored.releases
    assert (entry["release"], entry["files"]) == (release.id, release.digests())
    assert [each["checks"][-1]["status"] for each in entry["deliveries"]] == ["passed", "passed", "waived"]
    assert "Waived in sales 2026-05-03 by team:ops: positive (a refund)" in repr(stored)
    assert list_reports(lake) == ["may"]
    assert lake.verify().ok


def test_only_the_deliveries_behind_a_figure_are_listed(lake, figures):
    assert dr.freeze_report(lake, "first", figures[0]).waivers == []


def test_a_name_is_frozen_once(lake, report, figures, revenue, deliver):
    before = Path(report.uri).read_bytes()
    assert dr.freeze_report(lake, "may", figures[::-1]).frozen_at == report.frozen_at
    with pytest.raises(dr.MetricError, match="already frozen") as caught:
        dr.freeze_report(lake, "may", [dr.measure(revenue, deliver("2026-05-01", RESTATED))])
    assert isinstance(caught.value, dr.ConflictError)
    assert Path(report.uri).read_bytes() == before


def test_one_of_several_racing_freezes_wins(lake, revenue, release):
    def freeze(till):
        try:
            return dr.freeze_report(lake, "race", [dr.measure(revenue, release, where={"till": till})])
        except dr.ConflictError:
            return None

    with ThreadPoolExecutor(3) as pool:
        [winner] = filter(None, pool.map(freeze, [1, 2, 3]))
    assert dr.read_report(lake, "race").measurements[0].value == winner.measurements[0].value


def test_what_cannot_be_frozen(lake, revenue, release, figures):
    trial = dr.check(dr.Product("sales", release))
    for message, measurements in {
        "not approved": [dr.measure(revenue.replace(approved_by=None), release)],
        "not published": [dr.measure(revenue, trial)],
        "comes out differently": [dataclasses.replace(figures[0], table=table(value=[1]))],
        "one or more": [],
    }.items():
        with pytest.raises(dr.MetricError, match=message):
            dr.freeze_report(lake, "may", measurements)
    with pytest.raises(dr.MetricError, match="lacks its release"):
        dr.freeze_report(dr.Lake("other"), "may", figures)
    with pytest.raises(dr.DefinitionError):
        dr.freeze_report(lake, "../may", figures)
    with pytest.raises(dr.MetricError, match="no report 'may'. It has: none"):
        dr.verify_report(lake, "may")


def test_a_moved_copy_verifies_after_a_restatement_and_a_clean(lake, report, deliver):
    deliver("2026-05-01", RESTATED)
    lake.clean(keep=1, apply=True)
    shutil.move(lake.uri, "copy")
    before = files_here()
    outcome = dr.verify_report(dr.Lake("copy"), "may")
    assert outcome.ok, outcome
    first = outcome.figures[0]
    assert (first.matches, first.recomputed.value, first.current.value) == (True, Decimal("0.30"), Decimal("7.00"))
    assert "verified, 3 files checked" in repr(outcome)
    assert files_here() == before


@pytest.mark.parametrize("position", [0, 40, -6])
def test_one_changed_byte_fails_it(lake, report, release, figures, position):
    path = Path(release.uri, release.files()[1])
    content = bytearray(path.read_bytes())
    content[position] ^= 1
    path.write_bytes(content)
    assert f"{path} has changed since it was published." in dr.verify_report(lake, "may").findings
    with pytest.raises(dr.MetricError, match="damaged"):
        dr.freeze_report(lake, "again", figures)


@pytest.mark.parametrize(
    ("edit", "reseal", "finding"),
    [
        (lambda stored: stored["measurements"][0]["metric"].update(approved_by="team:ops"), False, "edited"),
        (lambda stored: stored["measurements"][0]["values"][0].update(value="0.31"), True, "frozen as 0.31"),
        (lambda stored: stored["measurements"][0]["values"][0].update(value="0.304"), True, "cannot be checked"),
        (lambda stored: stored["measurements"][1]["values"][0].update(shop="west"), True, "other groups"),
        (lambda stored: stored["measurements"][2]["values"][0].update(value=0.2000001), True, "frozen as 0.2000001"),
        (lambda stored: stored["releases"][0]["deliveries"][2].update(waivers=[]), True, "waivers"),
        (lambda stored: stored.update(releases=[]), True, "does not list"),
        (lambda stored: stored.update(format=3), False, "Upgrade"),
    ],
)
def test_an_edited_report_fails(lake, report, edit, reseal, finding):
    stored = json.loads(Path(report.uri).read_text())
    edit(stored)
    Path(report.uri).write_text(json.dumps(stored | ({"sha256": seal(stored)} if reseal else {})))
    [found] = dr.verify_report(lake, "may").findings
    assert finding in found


def test_a_lost_table_is_a_finding(lake, report, release):
    shutil.rmtree(release.uri)
    assert "holds no release" in dr.verify_report(lake, "may").findings[0]


def test_floating_point_sums_verify_however_the_rows_are_cut(lake, monkeypatch):
    random = np.random.default_rng(0)
    values = random.normal(size=300_000) * 10.0 ** random.integers(-8, 16, 300_000)
    data = table(x=np.concatenate([values, -random.permutation(values)]), g=random.integers(0, 5, 600_000))
    release = dr.run(dr.Product("p", data, outputs=lake)).release
    total = dr.Metric("total", "sum(x)", dimensions="g", approved_by="team:ops")
    dr.freeze_report(lake, "r", [dr.measure(total, release), dr.measure(total, release, by="g")])
    for rows in (1000, 7777, 1 << 20):
        monkeypatch.setattr("dataraft_core.delivery.pieces.PIECE_ROWS", rows)
        outcome = dr.verify_report(lake, "r")
        assert [each.recomputed.collect() for each in outcome.figures] == [
            each.frozen.collect() for each in outcome.figures
        ]
        assert outcome.ok


def test_on_s3_with_two_releases_in_another_layer(bucket, s3_server, sales, revenue, deliver):
    gold = dr.Lake(bucket, "gold", storage_options=s3_server)
    releases = [
        deliver(day, RESTATED, sales.replace(outputs=gold)) for day in ("2026-05-01", "2026-05-02", "2026-05-03")
    ]
    lake = dr.Lake(bucket, storage_options=s3_server)
    dr.freeze_report(lake, "may", [dr.measure(revenue, release) for release in releases[:2]])
    assert lake.clean(keep=1, apply=True).releases == []
    assert [each.recomputed.value for each in dr.verify_report(lake, "may").figures] == [7, 14]
