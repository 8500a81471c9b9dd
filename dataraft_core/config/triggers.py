"""A product's `runs` in a project file: on arrival, on a schedule, or after its inputs."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Literal, NotRequired

from pydantic import AfterValidator, NonNegativeFloat, StrictBool

from dataraft_core.api.arrivals import Inbox
from dataraft_core.config.forms import Form, one_of
from dataraft_core.dbt.project import DbtModel
from dataraft_core.definition.automation import Trigger
from dataraft_core.definition.bundle import Bundle, products_in
from dataraft_core.definition.dates import Zone
from dataraft_core.definition.frozen import Text
from dataraft_core.definition.product import Product
from dataraft_core.errors import DefinitionError

_ARRIVAL = Form(
    "Arrival",
    "A file has arrived once it is unchanged for quiet_seconds, or once its name with the marker after it is there.",
    {"quiet_seconds": NotRequired[NonNegativeFloat], "marker": NotRequired[Text]},
    lambda values, _: values,
)
TRIGGER = one_of(
    Form(
        "OnArrival",
        "Run for each file that has arrived whole.",
        {"on_arrival": _ARRIVAL.type},
        lambda values, _: Trigger("on_arrival", values["on_arrival"]),
    ),
    Form(
        "Schedule",
        "Run at the times of a cron expression, for the business date that is then due. With full, as a full read.",
        {"schedule": Text, "timezone": NotRequired[Zone], "full": NotRequired[StrictBool]},
        lambda values, _: Trigger("schedule", {"cron": values.pop("schedule"), **values}),
    ),
    text=Annotated[Literal["on_arrival", "after_inputs"], AfterValidator(lambda kind: Trigger(kind))],
    text_is="on_arrival, after_inputs",
)


def trigger_problems(product: Product | Bundle, triggers: Sequence[Trigger]) -> Iterator[str]:
    """Yield why a product or a bundle could not be started in these ways."""
    kinds = [trigger.kind for trigger in triggers]
    full_reads = [trigger for trigger in triggers if trigger.options.get("full")]
    if len({(trigger.kind, trigger in full_reads) for trigger in triggers}) < len(triggers):
        yield "runs names one way twice."
    if full_reads and not any(part.changes for part in products_in([product])):
        yield f"A full read is for a product with changes, which {product.id} does not have."
    if "on_arrival" in kinds:
        try:
            Inbox(product)
        except DefinitionError as error:
            yield str(error).replace("delivery_sensor", "on_arrival")
    if "after_inputs" not in kinds:
        return
    if isinstance(product, Bundle):
        yield "A bundle runs on_arrival or on a schedule, and not after_inputs."
    elif not any(isinstance(part, Product | DbtModel) for part in product.inputs.values()):
        yield f"after_inputs needs {product.id} to read another product or a dbt model."
