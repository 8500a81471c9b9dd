"""What an operator can do about a failed step. It comes first in the failure, before the cause."""

import json

from dataraft_core import ConflictError, Result, UnfitError
from dataraft_core.api.orchestration import checks_to_waive
from dataraft_dagster.step.ancestry import DAGSTER_RUN
from dataraft_dagster.step.request import Request


def advice(request: Request, result: Result) -> list[str]:
    if result.unfinished and not isinstance(result.error, UnfitError | ConflictError):
        return ["After the repair, re-execute from failure: only the unfinished ports are written."]
    if result.ports or not request.selected_ports:
        return []
    lines = []
    if result.status == "missing":
        for record in (publication.record for publication in request.hosted.unfinished()):
            if record.business_date == result.business_date and (run := record.notes.get(DAGSTER_RUN)):
                lines.append(
                    f"Run {run[:8]} is unfinished and has kept its rows. Open it, and re-execute from failure."
                )
    if result.status == "blocked":
        lines.append("Materialize it again once the data is corrected.")
        if names := checks_to_waive(result.definition, result.checks):
            waiver = {"checks": names, "digest": result.digest, "by": "WHO", "reason": "WHY"}
            config = {**request.config.model_dump(exclude_defaults=True), "waiver": waiver}
            config.pop("dry_run", None)
            run_config = json.dumps({"ops": {request.context.op_def.name: {"config": config}}})
            lines.append(f"If it is right as it is, use this run config, with your name and reason: {run_config}")
    if release := request.hosted.published_release(result.business_date):
        lines.append(f"Release {release.id} stands, and consumers still get its rows.")
    return lines
