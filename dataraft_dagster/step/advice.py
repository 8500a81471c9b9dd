"""What an operator can do about a failed step. It follows the cause."""

import json
from dataclasses import dataclass, field

import dagster as dg

from dataraft_core import ConflictError, Result, UnfitError
from dataraft_core.api.orchestration import Backfill, Slice, waiver_for
from dataraft_dagster.step.request import Request, Step

_PERIODS_TOLD = 10


def advice(request: Request, result: Result) -> list[str]:
    step = request.step
    if result.unfinished:
        if isinstance(result.error, UnfitError | ConflictError):
            return ["Re-executing will not help until what is described above is settled."]
        return ["After the repair, re-execute from failure: only the unfinished ports are written."]
    if result.ports:
        return ["Materialize it again after the repair."]
    if not step.selected_ports:
        return ["What is published fails today's checks. Materialize corrected data, or roll back."]
    lines = []
    if result.status == "missing":
        for record in (publication.record for publication in step.hosted.unfinished()):
            if record.slice == result.record.slice and (run := record.dagster_run_id):
                lines.append(
                    f"Run {run[:8]} is unfinished and has kept its rows. Open it, and re-execute from failure."
                )
        lines = lines or ["Materialize it again once its data has arrived."]
    elif result.status == "blocked":
        lines.append("Materialize it again once the data is corrected.")
        if needed := waiver_for(result):
            waiver = {"checks": needed[0], "digest": needed[1], "by": "WHO", "reason": "WHY"}
            config = {**step.config.model_dump(exclude_defaults=True), "waiver": waiver}
            config.pop("dry_run", None)
            if result.is_full_read:
                config["full"] = True
            run_config = json.dumps({"ops": {step.context.op_def.name: {"config": config}}})
            lines.append(f"If it is right as it is, use this run config, with your name and reason: {run_config}")
    else:
        lines.append("Materialize it again after the repair. No port was written.")
    if release := request.standing_release:
        lines.append(f"Release {release.id} stands, and consumers still get its rows.")
    return lines


@dataclass
class RangeFailure:
    """The periods of a range that failed, gathered for the one failure of its step."""

    step: Step
    slices: dict[Slice, str] = field(default_factory=dict)
    can_retry: bool = False
    """Whether any of them could succeed without new data."""

    def add(self, run: Slice, description: str, can_retry: bool) -> None:
        self.slices[run] = description
        self.can_retry |= can_retry

    def failure(self, backfill: Backfill) -> dg.Failure:
        def label(run: Slice) -> str:
            return run.label(self.step.product.dated_by)

        lines = [f"{self.step.product.id}: {backfill.summary()}."]
        lines += [f"\n{label(run)}: {text}" for run, text in sorted(self.slices.items())[:_PERIODS_TOLD]]
        if len(self.slices) > _PERIODS_TOLD:
            lines.append(f"\nEach of the other {len(self.slices) - _PERIODS_TOLD:,} says why under the asset's events.")
        lines.append("\nAfter the repair, re-execute from failure: only the unfinished periods and ports are written.")
        failed = {label(run): backfill.statuses[run] for run in sorted(self.slices)}
        failed |= dict.fromkeys(map(label, backfill.not_run), "not run")
        return dg.Failure("\n".join(lines), {"periods": dg.MetadataValue.json(failed)}, allow_retries=self.can_retry)
