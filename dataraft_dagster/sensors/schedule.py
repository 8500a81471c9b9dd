"""A schedule that runs a product for the business date that is due."""

from typing import Any

import dagster as dg

from dataraft_core import Bundle, DefinitionError, Product
from dataraft_core.api.orchestration import dating_product, periods_of, products_in, slas_of
from dataraft_dagster.resource import DataRaftResource
from dataraft_dagster.sensors.jobs import as_text, job_of, keys_in, leading_spec, run_request
from dataraft_dagster.specs.names import plain_name
from dataraft_dagster.specs.translator import DagsterDataRaftTranslator
from dataraft_dagster.step.request import FULL_TAG


def product_schedule(
    product: Product | Bundle,
    cron: str,
    *,
    timezone: str | None = None,
    full: bool = False,
    name: str | None = None,
    translator: DagsterDataRaftTranslator | None = None,
    **options: Any,
) -> dg.ScheduleDefinition:
    """Return a schedule that runs a product for the business dates that are due, by its SLA and its calendar.

    Args:
        product: The product, or a bundle.
        cron: When, such as `0 7 * * *`.
        timezone: That of `cron`. The default is that of the product's first SLA, else of its periods.
        full: Whether its runs read all of the source of a product with changes, and delete the rows that it lacks.
        name: The schedule's name.
        translator: That of the product's assets.
        **options: Those of `dagster.schedule`.

    Raises:
        DefinitionError: `cron` is not a cron expression.
    """
    keys = translator or DagsterDataRaftTranslator()
    kind, tags, spec = "schedule", {}, leading_spec(product, keys)
    dated = dating_product(product)
    if full:
        if not any(each.changes for each in products_in([product])):
            raise DefinitionError(f"A full read is for a product with changes, which {product.id} does not have.")
        kind, tags = "full_read", {FULL_TAG: product.id}
        options.setdefault(
            "description", f"Reads all of the source of {product.id}, and deletes the rows that it lacks."
        )
    name = name or plain_name(f"{product.id}_{kind}")
    timezone = timezone or next((sla.timezone for sla in slas_of(dated)), periods_of(dated).timezone)
    options.setdefault("description", f"Runs {product.id} for the business dates that are due.")

    def evaluate(context: dg.ScheduleEvaluationContext, dataraft: DataRaftResource) -> Any:
        hosted = dataraft.hosted(dated)
        if not (hosted.needs_date or dated.each):
            return dg.RunRequest(tags=tags)
        partitions = keys_in(context, spec, product)
        with dataraft.redacting(dated):
            due = list(filter(partitions.can_run, hosted.slices_to_run(context.scheduled_execution_time)))
        # Unlike a sensor, a schedule cannot ask for new partitions.
        for request in partitions.additions(due, context.instance) if dated.each else ():
            context.instance.add_dynamic_partitions(request.partitions_def_name, request.partition_keys)
        runs = [run_request(partitions, run, as_text(run), **tags) for run in due]
        return runs or dg.SkipReason(f"Nothing of {product.id} is due.")

    try:
        job = job_of(product, name, keys)
        return dg.schedule(cron, name=name, target=job, execution_timezone=timezone, **options)(evaluate)
    except dg.DagsterInvalidDefinitionError as error:
        raise DefinitionError(f"The schedule of {product.id} is not valid: {error}") from error
