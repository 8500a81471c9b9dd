"""What a Dagster run means for DataRaft: whose delivery it resumes, and which releases it reads."""

import functools
from dataclasses import dataclass

import dagster as dg

from dataraft_core import PublishError, Release
from dataraft_core.api.orchestration import Hosted, HostedBundle, Slice, StoredRun, digest_of
from dataraft_dagster import internals
from dataraft_dagster.internals import FROM_ASSET_FAILURE
from dataraft_dagster.step.metadata import RUN


def ancestry(run: dg.DagsterRun, instance: dg.DagsterInstance) -> list[str]:
    """Return the ids of this run and of those that it resumes, ending with the nearest fresh start."""
    found = [run.run_id]
    while run.parent_run_id:
        parent = instance.get_run_by_id(run.parent_run_id)
        if parent is None or not _resumes(run, parent, instance):
            break
        found.append(parent.run_id)
        run = parent
    return found


def run_id_for(dagster_run_id: str, product: str, slice_of_range: Slice | None = None) -> str:
    """Any process can work out the id of a product's run from Dagster's. In a range, each slice has its own."""
    run_id = f"{dagster_run_id}-{digest_of(product)[:6]}"
    return f"{run_id}-{slice_of_range.file_name}" if slice_of_range else run_id


def release_tag(product: str) -> str:
    """A run with this tag reads the release that the tag names. Dagster limits the length of its key."""
    return f"dataraft/release.{product if len(product) <= 46 else digest_of(product)[:16]}"


def beginning(run_id: str) -> str:
    """Return the note that a step leaves in its run's log before it writes any port."""
    return f"DataRaft begins to write the ports of run {run_id}."


@dataclass(frozen=True)
class EarlierAttempts:
    """What a step's run, and those that it resumes, had logged when it first asked. Each log is read once."""

    run: dg.DagsterRun
    instance: dg.DagsterInstance

    @functools.cached_property
    def runs(self) -> list[str]:
        return ancestry(self.run, self.instance)

    @functools.cached_property
    def notes(self) -> dict[str, set[str | None]]:
        return {run_id: internals.notes(run_id, self.instance) for run_id in self.runs}

    def reported(self, key: dg.AssetKey, run_id: str, by_ancestors: bool) -> bool:
        """Return whether an asset has a materialization for one of DataRaft's runs."""
        runs = self.runs if by_ancestors else self.runs[:1]
        return any((key, run_id) in self._materialized[each] for each in runs)

    def run_to_continue(
        self, hosted: Hosted | HostedBundle, slice_of_range: Slice | None
    ) -> tuple[str, StoredRun | None]:
        """Return the id under which a step publishes, and what it or a run that it resumes has begun to publish.

        A blocked delivery leaves nothing to resume. An attempt that never reached its lake may wait on another
        machine. It is begun again under its own id, so that it cannot be delivered a second time from there.

        Raises:
            PublishError: An attempt may have written a port, but its journal is not here.
        """
        product = hosted.product.id
        own_id = run_id_for(self.run.run_id, product, slice_of_range)
        for dagster_run_id in self.runs:
            run_id = run_id_for(dagster_run_id, product, slice_of_range)
            if found := hosted.publication(run_id):
                if found.unfinished or {"published", "superseded"} & set(found.ports.values()):
                    return run_id, found
            elif beginning(run_id) in self.notes[dagster_run_id]:
                if not hosted.may_have_published(run_id):
                    own_id = run_id
                    continue
                raise PublishError(
                    f"Run {run_id} began to write the ports of {product}, but its journal is not in the workdir "
                    f"{hosted.workdir}. Starting afresh could deliver its rows twice, so nothing "
                    "was written. Retry where its workdir is. To let any machine finish a run, give all of them one "
                    "workdir, or make a lake the first port."
                )
        return own_id, None

    @functools.cached_property
    def _materialized(self) -> dict[str, set[tuple[dg.AssetKey, str]]]:
        found = {}
        for run_id in self.runs:
            events = internals.materializations(run_id, self.instance)
            found[run_id] = {(each.asset_key, str(each.metadata[RUN].value)) for each in events if RUN in each.metadata}
        return found


def bound_release(hosted: Hosted, run: dg.DagsterRun, instance: dg.DagsterInstance) -> Release:
    """Return the release that the run made; else the one that its tag names; else the one current when it asked."""
    runs, product = ancestry(run, instance), hosted.product.id
    if internals.is_range(run):
        # It has a release for each period, and a resume is there for the periods that its inputs lacked.
        runs = runs[:1]
    made = next(filter(None, (hosted.release_made(functools.partial(run_id_for, run_id)) for run_id in runs)), None)
    return hosted.bound_release(runs[-1], made or run.tags.get(release_tag(product)))


def claim_resume(run: dg.DagsterRun, instance: dg.DagsterInstance) -> None:
    """Keep a "re-execute all" of this run from inheriting the sign of a resume.

    A resume repeats an asset that has a waived check, so the selections of the two cannot tell them apart.
    """
    if run.tags.get(FROM_ASSET_FAILURE) == "true":
        internals.add_tags(run, instance, {FROM_ASSET_FAILURE: run.run_id})


def _resumes(run: dg.DagsterRun, parent: dg.DagsterRun, instance: dg.DagsterInstance) -> bool:
    """`root_run_id` cannot tell: "re-execute all" sets it too, and that is a fresh delivery."""
    if parent.is_success:
        return False
    if internals.is_tagged_as_resume(run):
        return True
    if run.tags.get(FROM_ASSET_FAILURE) in ("true", run.run_id):
        # This tag is inherited, so it also stands on a "re-execute all" of such a resume.
        return parent.tags.get(FROM_ASSET_FAILURE) != "true" or not _repeats_finished_assets(run, parent, instance)
    # `ReexecutionOptions.from_failure` sets no tag.
    return internals.builds_on_parent(run, instance)


def _repeats_finished_assets(run: dg.DagsterRun, parent: dg.DagsterRun, instance: dg.DagsterInstance) -> bool:
    """A resume leaves out each asset that its parent materialized with no blocking check against it."""
    made = {event.asset_key for event in internals.materializations(parent.run_id, instance)}
    checks = internals.check_evaluations(parent.run_id, instance)
    stopped = {check.asset_key for check in checks if check.blocking and not check.passed}
    return run.asset_selection == parent.asset_selection and bool(made - stopped)
