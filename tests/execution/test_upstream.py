"""Running a product that reads products destroys nothing upstream of it."""

from pathlib import Path

import pytest
from change_support import orders
from support import Counted, file, files_here, table

import dataraft_core as dr

DAY = "2026-05-04"
LAKE = dr.Lake("lake")


def products(dated=True):
    source, period = ("in/{business_date}.csv", dr.Daily("day")) if dated else (f"in/{DAY}.csv", None)
    partner = "partner/{business_date}.csv" if dated else f"partner/{DAY}.csv"
    sales = dr.Product("sales", source, partition_by=period, outputs={"lake": "lake", "partner": partner})
    total = "SELECT day, sum(kg)::BIGINT AS kg FROM input GROUP BY day"
    return sales, dr.Product("totals", sales, transform=total, partition_by=period, outputs="lake")


def deliver(*weights, name=f"in/{DAY}.csv"):
    return file(name, "day,kg", *(f"{DAY},{kg}" for kg in weights))


def run(product, *data, **options):
    return dr.run(product, *data, business_date=DAY, stop_on_failure=False, **options)


def weights(product, lake=LAKE):
    return lake.release(product).collect()["kg"].to_pylist()


def production():
    return {name: Path(name).read_bytes() for name in files_here() if name.startswith(("lake", "partner"))}


@pytest.fixture(params=[True, False], ids=["daily", "whole"])
def chain(request):
    """Sales of 1 and 2 are published, with their total."""
    sales, totals = products(request.param)
    deliver(1, 2)
    assert run(totals).ok
    return sales, totals


@pytest.fixture
def rolled_back(chain):
    """A bad file of 900 was published and rolled back. It is still in the inbox."""
    sales, _ = chain
    good = LAKE.release("sales")
    deliver(900)
    assert run(sales).ok
    dr.rollback(sales, good.id, partitions=DAY if sales.period else None, by="team:ops", reason="A wrong scale")
    return chain


@pytest.mark.parametrize(("call", "option"), [(dr.run, "lake"), (dr.publish, "to")])
@pytest.mark.parametrize("with_data", [True, False])
def test_a_run_that_is_sent_elsewhere_writes_only_there(chain, call, option, with_data):
    before = production()
    data = deliver(40, name="fixture.csv") if with_data else None
    deliver(40)
    call(chain[1], data=data, business_date=DAY, **{option: "sandbox"})
    assert weights("totals", dr.Lake("sandbox")) == [40]
    assert production() == before


def test_upstream_of_a_trial_still_passes_its_gate(chain):
    sales, totals = chain
    strict = totals.replace(source=sales.replace(rules={"light": "kg < 10"}))
    assert run(strict, deliver(40, name="fixture.csv"), lake="sandbox").status == "blocked"


def test_a_consumer_does_not_undo_a_rollback(rolled_back):
    result = run(rolled_back[1])
    assert (result.status, result.upstream["sales"].status) == ("published", "cached")
    assert (weights("sales"), weights("totals")) == ([1, 2], [3])
    assert "900" not in Path(f"partner/{DAY}.csv").read_text()


def test_a_new_file_after_a_rollback_is_published(rolled_back):
    deliver(5)
    assert run(rolled_back[1]).ok
    assert (weights("sales"), weights("totals")) == ([5], [5])
    deliver(900)
    assert run(rolled_back[0]).status == "blocked"


def test_withdrawn_bytes_are_blocked_until_that_is_waived(rolled_back):
    sales, totals = rolled_back
    blocked = run(sales)
    assert (blocked.status, blocked.checks["withdrawn"].status, weights("sales")) == ("blocked", "failed", [1, 2])
    waiver = dr.Waiver(["withdrawn"], digest=blocked.digest, by="team:ops", reason="It was right")
    assert run(sales, waiver=waiver).ok
    assert run(totals).ok and weights("totals") == [900]


def test_a_consumer_does_not_undo_a_correction(chain):
    sales, totals = chain
    assert run(sales, deliver(7, name="corrected.csv")).ok
    assert run(totals).ok
    assert (weights("sales"), weights("totals")) == ([7], [7])
    assert run(sales).checks["withdrawn"].status == "failed"


def test_with_an_empty_inbox_a_consumer_reads_the_release(chain):
    Path(f"in/{DAY}.csv").unlink()
    assert run(chain[1]).ok
    assert (weights("totals"), len(LAKE.releases("sales"))) == ([3], 1)
    assert run(chain[0]).status == "missing"


def test_a_date_that_never_came_is_still_missing():
    _, totals = products()
    deliver(1)
    run(totals)
    assert dr.run(totals, business_date="2026-05-05", stop_on_failure=False).status == "missing"


def test_without_upstream_only_releases_are_read():
    source = Counted(table(kg=[1]))
    sales = dr.Product("sales", source, outputs="lake")
    copy = dr.Product("copy", sales, outputs="lake")
    assert dr.run(copy, upstream=False, stop_on_failure=False).status == "missing"
    dr.run(sales)
    source.data = table(kg=[2])
    assert (dr.run(copy, upstream=False).collect(), source.reads) == (table(kg=[1]), 1)
    with pytest.raises(dr.DefinitionError, match="would go to sales"):
        dr.run(copy, table(kg=[3]), upstream=False)


def test_naming_the_products_own_lake_still_writes_nothing_upstream(chain):
    deliver(40)
    assert run(chain[1], lake="lake").ok
    assert (weights("sales"), weights("totals")) == ([1, 2], [40])


def test_the_report_says_why_a_release_was_read(rolled_back):
    assert "since its source holds what a rollback replaced" in " ".join(str(run(rolled_back[1])).split())


def copy_of(sales):
    return dr.Product("copy", sales, outputs="lake")


def publish_and_roll_back(sales, path="in/a.csv", **options):
    """1 is published, and 900 is rolled back and still at the path."""
    file(path, "id,at,kg", "1,1,1")
    good = dr.run(sales).release
    file(path, "id,at,kg", "1,2,900")
    dr.run(sales, **options)
    dr.rollback(sales, good, by="team:ops", reason="A wrong scale")


def assert_not_published_again(sales, **options):
    assert dr.run(sales, stop_on_failure=False, **options).checks["withdrawn"].status == "failed"
    dr.run(copy_of(sales), stop_on_failure=False, **options)
    assert weights("sales") == [1]


def test_a_withdrawn_file_is_known_under_another_date_and_with_other_options():
    sales = dr.Product("sales", "in/a.csv", outputs="lake")
    publish_and_roll_back(sales, business_date=DAY)
    assert_not_published_again(sales, business_date="2026-05-05")
    assert_not_published_again(sales.replace(source=dr.Csv("in/a.csv", null="NA")))


@pytest.mark.parametrize("was_full", [False, True])
def test_and_in_another_kind_of_read(was_full):
    sales = orders("in/a.csv", changes=dr.Changes("at")).replace(id="sales")
    publish_and_roll_back(sales, full=was_full)
    assert_not_published_again(sales, full=not was_full)


def test_and_beside_a_new_file_which_blocks_its_consumer_too():
    sales = dr.Product("sales", "in/*.csv", outputs="lake")
    publish_and_roll_back(sales)
    file("in/b.csv", "id,at,kg", "2,1,2")
    assert_not_published_again(sales)
    assert dr.run(copy_of(sales), stop_on_failure=False).status == "blocked"


def with_rates():
    file("rates.csv", "rate", "1")
    return dr.Product("sales", {"a": "in/a.csv", "b": "rates.csv"}, transform="FROM a, b", outputs="lake")


def test_and_beside_another_input_which_itself_is_not_withdrawn():
    sales = with_rates()
    publish_and_roll_back(sales)
    assert dr.run(copy_of(sales)).upstream["sales"].status == "cached"
    file("rates.csv", "rate", "2")
    assert_not_published_again(sales)
    file("in/a.csv", "id,at,kg", "1,3,3")
    assert dr.run(with_rates()).ok


@pytest.mark.parametrize("dated", [True, False])
@pytest.mark.parametrize("in_inbox", [900, "unreadable"])
def test_a_correction_stands_against_a_file_that_was_never_published(dated, in_inbox):
    sales, totals = products(dated)
    deliver(in_inbox)
    assert run(sales, deliver(7, name="corrected.csv")).ok
    assert run(totals).ok and (weights("sales"), weights("totals")) == ([7], [7])
    assert "withdrawn" not in run(sales, write=False).checks


@pytest.mark.parametrize(("published", "asked"), [(DAY, None), (None, DAY)])
def test_a_release_is_read_whichever_run_had_a_date(published, asked):
    sales = dr.Product("sales", deliver(1), outputs="lake")
    dr.run(sales, business_date=published)
    Path(sales.source).unlink()
    assert dr.run(copy_of(sales), business_date=asked).collect()["kg"].to_pylist() == [1]


def test_an_earlier_date_of_changes_is_read_from_the_release():
    sales = orders("in/{business_date}.csv", changes=dr.Changes("at"))
    for number, day in enumerate([DAY, "2026-05-05"]):
        file(f"in/{day}.csv", "id,at,kg", f"{number},1,1")
        dr.run(sales, business_date=day)
    Path(f"in/{DAY}.csv").unlink()
    assert run(copy_of(sales)).rows == 2


def test_a_new_file_that_lacks_its_other_input_is_missing():
    sales = with_rates()
    file("in/a.csv", "kg", "1")
    dr.run(sales)
    Path("rates.csv").unlink()
    assert dr.run(copy_of(sales)).upstream["sales"].status == "cached"
    file("in/a.csv", "kg", "2")
    assert dr.run(copy_of(sales), stop_on_failure=False).status == "missing"


def test_a_function_that_lacks_a_file_of_its_own_is_not_taken_for_an_empty_inbox():
    sales = dr.Product("sales", lambda: table(kg=[len(Path("token").read_text())]), outputs="lake")
    file("token", "a")
    dr.run(sales)
    Path("token").unlink()
    assert dr.run(copy_of(sales), stop_on_failure=False).status == "missing"
