"""Re-execution, which has only the instance and the lake to go on."""

import shutil
from pathlib import Path

import dagster as dg
import pytest
from bundle_support import close, delivery
from dagster_support import QUIET, materialized
from support import file

import dataraft_core as dr
import dataraft_dagster as drd

FROM_ASSET_FAILURE = "dagster/is_asset_resume_retry"


def job():
    feed = dr.Database("sqlite:///feed.sqlite", table="feed", mode="append")
    ports = {"lake": "lake", "feed": feed, "partner": "out/p.csv"}
    product = dr.Product(
        "p",
        "in.csv",
        rules={"sign": "kg > 0", "light": dr.Rule("kg < 50", action="quarantine", threshold=0.5)},
        outputs=ports,
    )

    @dg.asset(deps=["p_partner"])
    def announced():
        return None

    defs = drd.build_definitions([product], assets=[announced], executor=dg.in_process_executor)
    return dg.Definitions.merge(defs, dg.Definitions(jobs=[dg.define_asset_job("everything")])).resolve_job_def(
        "everything"
    )


def bundle_job():
    bundle = close(sources=("orders.csv", "lines.csv"), lines_to={"partner": "out/lines.csv"})
    defs = drd.build_definitions(bundle, executor=dg.in_process_executor)
    return dg.Definitions.merge(defs, dg.Definitions(jobs=[dg.define_asset_job("all")])).resolve_job_def("all")


@pytest.fixture
def launch(tmp_path):
    (tmp_path / "home").mkdir()
    with dg.instance_for_test(temp_dir=str(tmp_path / "home")) as instance:

        def launch(options=None, tags=None, job=job):
            reexecution = options(instance) if options else None
            return dg.execute_job(dg.reconstructable(job), instance, QUIET, tags, reexecution_options=reexecution)

        launch.instance = instance
        yield launch


def from_failure(run):
    return lambda instance: dg.ReexecutionOptions.from_failure(run.run_id, instance)


def fed():
    return dr.run(dr.Product("read", dr.Database("sqlite:///feed.sqlite", table="feed"))).collect()["kg"].to_pylist()


def test_reexecute_all_is_a_fresh_delivery(launch):
    file("in.csv", "kg", "1")
    first = launch()
    file("in.csv", "kg", "2")
    assert launch(lambda _: dg.ReexecutionOptions(first.run_id)).success
    assert fed() == [1, 2]


def test_a_blocked_delivery_starts_afresh(launch):
    file("in.csv", "kg", "-1")
    blocked = launch()
    file("in.csv", "kg", "1")
    run = launch(from_failure(blocked))
    assert (materialized(run), fed()) == (
        ["p", "p_feed", "p_partner", "announced"],
        [1],
    )


def test_from_failure_resumes_through_a_chain_of_retries_on_new_disks_and_consumers_still_run(launch):
    file("in.csv", "kg", "1")
    file("out", "a file where the partner's folder should be")
    first = launch()
    Path("in.csv").unlink()
    shutil.rmtree(".dataraft")
    second = launch(from_failure(first))
    Path("out").unlink()
    shutil.rmtree(".dataraft")
    third = launch(from_failure(second))
    assert [run.success for run in (first, second, third)] == [False, False, True]
    assert (materialized(third), fed()) == (["p", "p_feed", "p_partner", "announced"], [1])
    assert len(dr.Lake("lake").releases("p")) == 1


def test_reexecute_all_is_fresh_even_with_the_tag_that_it_inherits_from_a_failed_resume(launch):
    file("out", "a file where the partner's folder should be")
    file("in.csv", "kg", "-1")
    run = launch()
    for kg in ("1", "2"):
        file("in.csv", "kg", kg)
        options = dg.ReexecutionOptions(run.run_id)
        run = launch(lambda _, options=options: options, tags={FROM_ASSET_FAILURE: "true"})
    assert fed() == [1, 2]


def test_reexecute_all_is_fresh_after_a_failed_resume_that_repeated_an_amber_asset(launch):
    """Dagster takes an amber blocking check for a failed one, so "from asset failure" selects every port."""

    def again(run, tags):
        return launch(lambda _: dg.ReexecutionOptions(run.run_id), tags)

    file("out", "a file where the partner's folder should be")
    file("in.csv", "kg", "1", "99")
    run = launch()
    file("in.csv", "kg", "2", "99")
    for _ in range(2):
        run = again(run, {FROM_ASSET_FAILURE: "true"})
    assert fed() == [1]
    again(run, {FROM_ASSET_FAILURE: launch.instance.get_run_by_id(run.run_id).tags[FROM_ASSET_FAILURE]})
    assert fed() == [1, 2]


def test_an_attempt_that_waits_on_a_lost_disk_is_not_delivered_a_second_time(launch):
    file("in.csv", "kg", "1")
    file("lake", "a file where the lake should be")
    first = launch()
    Path("lake").unlink()
    Path(".dataraft").rename("other-disk")
    assert launch(from_failure(first)).success
    shutil.rmtree(".dataraft", ignore_errors=True)
    Path("other-disk").rename(".dataraft")
    file("in.csv", "kg", "2")
    assert launch().success
    assert fed() == [1, 2]
    assert list(Path().glob("**/unfinished/p/*")) == []


@pytest.mark.parametrize("by_asset", [False, True])
def test_a_bundle_is_resumed_without_its_files_through_a_chain_of_retries(launch, by_asset):
    def resume(run):
        if by_asset:
            return launch(lambda _: dg.ReexecutionOptions(run.run_id), {FROM_ASSET_FAILURE: "true"}, bundle_job)
        return launch(from_failure(run), job=bundle_job)

    sources = [file("orders.csv", "id,total", "1,5"), file("lines.csv", "order_id,net", "1,5")]
    file("out", "a file where the partner's folder should be")
    first = launch(job=bundle_job)
    for source in sources:
        Path(source).unlink()
    second = resume(first)
    Path("out").unlink()
    third = resume(second)
    assert [run.success for run in (first, second, third)] == [False, False, True]
    assert materialized(third) == ["orders", "lines", "lines_partner", "close"]
    assert len(dr.Lake("lake").bundle_releases("close")) == 1


def test_a_retry_that_a_correction_has_overtaken_does_not_show_the_old_release_as_the_latest(launch):
    file("orders.csv", "id,total", "1,5")
    file("lines.csv", "order_id,net", "1,5")
    file("out", "a file where the partner's folder should be")
    failed = launch(job=bundle_job)
    Path("out").unlink()
    dr.run(close(lines_to={"partner": "out/lines.csv"}), sources=delivery(6))
    retry = launch(from_failure(failed), job=bundle_job)
    assert (retry.success, materialized(retry)) == (True, [])


def test_an_overtaken_retry_of_a_single_product_materializes_nothing_either(launch):
    file("in.csv", "kg", "1")
    file("out", "a file where the partner's folder should be")
    failed = launch()
    Path("out").unlink()
    file("in.csv", "kg", "2")
    assert launch().success
    retry = launch(from_failure(failed))
    assert (retry.success, materialized(retry), fed()) == (True, [], [1, 2])


def test_a_member_that_passed_in_a_blocked_bundle_says_why_it_has_no_release(launch):
    file("orders.csv", "id,total", "1,5")
    file("lines.csv", "order_id,net", "1,4")
    assert not launch(job=bundle_job).success
    (seen,) = launch.instance.fetch_observations(dg.AssetKey("orders"), 9).records
    assert "the bundle close is blocked" in seen.asset_observation.description
