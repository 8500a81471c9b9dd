import datetime

import pytest
from support import Counted, Recorder, files_here, table

import dataraft_core as dr

KG = dr.Contract({"kg": "int64"})


def test_a_shared_upstream_runs_once():
    source, port = Counted(table(kg=[1, 2])), Recorder()
    base = dr.Product("base", source, outputs=port)
    north, south = (
        dr.Product(name, base, transform=f"FROM input WHERE kg = {n}") for n, name in ((1, "north"), (2, "south"))
    )
    total = dr.Product("total", {"n": north, "s": south}, transform="SELECT n.kg + s.kg AS kg FROM n, s")
    result = dr.run(total)
    assert (result.collect().to_pydict(), source.reads, len(port.written)) == ({"kg": [3]}, 1, 1)
    assert list(result.upstream) == ["base", "north", "south"]


def chain():
    intake = dr.Product("intake", table(kg=[3]), rules={"sign": "kg > 0"})
    return dr.Product("summary", dr.Product("tidy", intake, transform="SELECT abs(kg) AS kg FROM input"))


def daily(name, source, **more):
    return dr.Product(name, source, partition_by=dr.Daily("day"), **more)


def day_of(business_date):
    return table(day=[business_date])


@pytest.mark.parametrize("write", [True, False])
def test_a_daily_consumer_gets_one_date_and_any_other_the_whole(lake, write):
    base = daily("base", day_of, outputs=lake)
    dr.run(base, business_date="2026-05-01")
    options = {"business_date": datetime.date(2026, 5, 2), "write": write}
    assert dr.run(daily("next", base), **options).rows == 1
    assert dr.run(dr.Product("all", base), **options).rows == 2
    assert dr.run(daily("next", lake.release("base")), business_date="2026-05-01").rows == 1
    assert dr.check(daily("next", lake.release("base")), business_date="2026-05-09").status == "missing"


def test_a_reference_reads_the_current_release_and_runs_its_product_only_if_there_is_none(lake):
    source = Counted(table(kg=[1]))
    known = dr.Product("known", source, outputs=lake)
    product = dr.Product("p", table(kg=[1]), rules={"r": dr.Reference("kg", to=known)})
    first, second = dr.run(product), dr.run(product)
    assert (source.reads, list(first.upstream), list(second.upstream)) == (1, ["known"], [])
    assert first.inputs["reference:r"]["release"] == second.inputs["reference:r"]["release"] == lake.release("known").id


def test_an_absent_source_is_missing_all_the_way_down():
    with pytest.raises(dr.SourceError, match="absent.csv") as caught:
        dr.run(dr.Product("next", dr.Product("p", "absent.csv")))
    assert caught.value.result.status == "missing"


def test_write_false_writes_nothing_anywhere():
    heard = []
    base = dr.Product("base", table(kg=[1, -1]), rules={"r": dr.Rule("kg > 0", "quarantine", 0.5)}, outputs="lake")
    result = dr.run(
        dr.Product("p", base, outputs="/proc/nowhere.csv"), write=False, evidence="runs", notify=heard.append
    )
    assert (result.status, result.rows, heard, files_here()) == ("completed", 1, [], [])


def test_a_run_without_ports_leaves_nothing_behind():
    assert (dr.run(chain()).status, files_here()) == ("completed", [])


def test_a_chain_may_be_of_any_length():
    product = dr.Product("p0", table(kg=[1]), rules={"sign": "kg > 0"})
    for number in range(1, 1100):
        product = dr.Product(f"p{number}", product)
    assert dr.run(product).collect() == table(kg=[1])
    assert dr.check(product, table(kg=[-1])).upstream["p0"].status == "blocked"


def test_stacked_diamonds_are_walked_once():
    product = dr.Product("p", table(kg=[1]))
    for number in range(40):
        sides = {side: dr.Product(f"{side}{number}", product) for side in "ab"}
        product = dr.Product(f"p{number}", sides, transform="FROM a")
    assert len(dr.run(product).upstream) == 120


def test_a_blocked_result_blocks_its_consumer():
    blocked = dr.check(dr.Product("up", table(kg=[1]), rules={"heavy": "kg > 5"}))
    with pytest.raises(dr.QualityError) as caught:
        dr.run(dr.Product("down", blocked))
    assert (caught.value.result.status, caught.value.checks["heavy"].failed) == ("blocked", 1)


def test_a_trial_shows_its_consumer_the_other_partitions_unchanged(lake):
    weeks = dr.Product("weeks", table(week=[1], kg=[7]), partition_by="week", outputs=lake)
    dr.run(weeks)
    total = dr.Product("total", weeks)
    assert dr.check(total, table(week=[2], kg=[None])).collect()["kg"].to_pylist() == [7, None]
    assert isinstance(dr.check(total, table(week=[2], kg=[2.5])).error, dr.LakeError)
