"""A schedule that runs a product for the business date that is due."""

from typing import Any

import dagster as dg

from dataraft_core import DefinitionError, Product
from dataraft_core.api.orchestration import Hosted, due_date, periods_of
from dataraft_dagster.sensors.jobs import has_partition, job_of, latest_materialization, run_request
from dataraft_dagster.specs.names import plain_name
from dataraft_dagster.specs.translator import DagsterDataRaftTranslator


def product_schedule(
    product: Product,
    cron: str,
    *,
    timezone: str | None = None,
    name: str | None = None,
    translator: DagsterDataRaftTranslator | None = None,
    **options: Any,
) -> dg.ScheduleDefinition:
    """Return a schedule that runs a product for the business date that is due, by its SLA and its calendar.

    Args:
        product: The product.
        cron: When, such as `0 7 * * *`.
        timezone: That of `cron`. The default is that of the product's first SLA, else of its periods.
        name: The schedule's name.
        translator: That of the product's assets.
        **options: Those of `dagster.schedule`.

    Raises:
        DefinitionError: `cron` is not a cron expression.
    """
    keys, period = translator or DagsterDataRaftTranslator(), periods_of(product)
    name, spec = name or plain_name(f"{product.id}_schedule"), keys.spec_of(product)
    timezone = timezone or next((port.sla.timezone for port in product.outputs.values() if port.sla), period.timezone)
    needs_date = Hosted(product).needs_date
    options.setdefault("description", f"Runs {product.id} for the business date that is due.")

    def evaluate(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if not needs_date:
            return dg.RunRequest()
        now = context.scheduled_execution_time
        day = due_date(product, now)
        if not period.covers(day) or not has_partition(spec, day):
            return dg.SkipReason(f"{product.id} has no partition for {product.label(day)}.")
        if not period.is_open(period.at(now)) and latest_materialization(context.instance, spec, day):
            return dg.SkipReason(f"The calendar is closed, and {product.label(day)} is published.")
        return run_request(spec, day, None)

    try:
        job = job_of(product, name, keys)
        return dg.schedule(cron, name=name, target=job, execution_timezone=timezone, **options)(evaluate)
    except dg.DagsterInvalidDefinitionError as error:
        raise DefinitionError(f"The schedule of {product.id} is not valid: {error}") from error
