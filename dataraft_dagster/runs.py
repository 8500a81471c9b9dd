"""What a Dagster run means for DataRaft: whose delivery it resumes, and whether its executor honours the gate."""

from typing import Any

import dagster as dg

from dataraft_core.delivery.digest import digest_of
from dataraft_core.errors import DefinitionError

DAGSTER_RUN = "dagster_run_id"
"""The entry of a publication's provenance that names the run which began it."""
_FROM_ASSET_FAILURE = "dagster/is_asset_resume_retry"


def ancestry(run: dg.DagsterRun, instance: dg.DagsterInstance) -> list[str]:
    """The ids of this run and of those that it resumes, ending with the nearest one that was a fresh start."""
    found = [run.run_id]
    while (
        run.parent_run_id and (parent := instance.get_run_by_id(run.parent_run_id)) and _resumes(run, parent, instance)
    ):
        found.append(parent.run_id)
        run = parent
    return found


def run_id_for(dagster_run_id: str, product: str) -> str:
    """Any process can work out the id of a product's run from Dagster's."""
    return f"{dagster_run_id}-{digest_of(product)[:6]}"


def claim_resume(run: dg.DagsterRun, instance: dg.DagsterInstance) -> None:
    """Keep a "re-execute all" of this run from inheriting the sign of a resume.

    A resume repeats an asset that has a waived check, so the selections of the two cannot tell them apart.
    """
    if run.tags.get(_FROM_ASSET_FAILURE) == "true":
        instance.add_run_tags(run.run_id, {_FROM_ASSET_FAILURE: run.run_id})


def refuse_unsafe_executor(executor: Any) -> None:
    if "dask" in getattr(executor, "name", ""):
        raise DefinitionError(
            "The Dask executor runs a consumer even after a blocking check has failed, so it would let blocked data "
            "through. Use the multiprocess, Celery or Kubernetes executor."
        )


def _resumes(run: dg.DagsterRun, parent: dg.DagsterRun, instance: dg.DagsterInstance) -> bool:
    """`root_run_id` cannot tell: "re-execute all" sets it too, and that is a fresh delivery."""
    if parent.is_success:
        return False
    if "dagster/is_resume_retry" in run.tags or "dagster/retry_number" in run.tags:
        return True
    if run.tags.get(_FROM_ASSET_FAILURE) in ("true", run.run_id):
        # This tag is inherited, so it also stands on a "re-execute all" of such a resume.
        return parent.tags.get(_FROM_ASSET_FAILURE) != "true" or not _repeats_finished_assets(run, parent, instance)
    # `ReexecutionOptions.from_failure` sets no tag, but its plan builds on the parent's.
    known = (
        instance.get_execution_plan_snapshot(run.execution_plan_snapshot_id).initial_known_state
        if run.execution_plan_snapshot_id
        else None
    )
    return bool(known and known.parent_state)


def _repeats_finished_assets(run: dg.DagsterRun, parent: dg.DagsterRun, instance: dg.DagsterInstance) -> bool:
    """A resume leaves out each asset that its parent materialized with no blocking check against it."""
    kinds = {dg.DagsterEventType.ASSET_MATERIALIZATION, dg.DagsterEventType.ASSET_CHECK_EVALUATION}
    made, held = set(), set()
    for entry in instance.all_logs(parent.run_id, of_type=kinds):
        if entry.asset_materialization:
            made.add(entry.asset_materialization.asset_key)
        elif (check := entry.asset_check_evaluation) and check.blocking and not check.passed:
            held.add(check.asset_key)
    return run.asset_selection == parent.asset_selection and bool(made - held)
