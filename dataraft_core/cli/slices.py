"""From `--date` and `--partition` to the slices that a command runs."""

from collections.abc import Sequence
from datetime import date
from typing import TYPE_CHECKING

import dataraft_core as dr
from dataraft_core.cli.codes import Exit, gravest
from dataraft_core.cli.console import Shell
from dataraft_core.errors import DefinitionError, MissingSourceError

if TYPE_CHECKING:
    from dataraft_core.api.values import Values
    from dataraft_core.definition.slice import Slice


def named_slices(
    subject: "dr.Product | dr.Bundle", days: Sequence[date], values: Sequence[str] | None
) -> list["Slice"]:
    """Return each date with each value. Where none is named, one slice has None there."""
    from dataraft_core.definition.slice import Slice

    each = None if isinstance(subject, dr.Bundle) else subject.each
    if values and not each:
        raise DefinitionError(f"{subject.id} has no Each in partition_by, so it takes no --partition.")
    runs = [Slice(day) for day in days] or [Slice()]
    if not (each and values):
        return runs
    return [Slice(run.period, each.named(value)) for run in runs for value in dict.fromkeys(values)]


def every_value(shell: Shell, values: "Values", days: Sequence[date | None]) -> list["Slice"]:
    """Return the slices that are expected or have come, and tell of each name in the inbox that cannot be one."""
    product = values.plan.product
    runs = values.to_run(days)
    tell_of_refused(shell, values, days)
    if product.each and days and not runs:
        raise MissingSourceError(f"No {product.each.column} of {product.id} has delivered, or is expected.")
    return runs


def tell_of_refused(shell: Shell, values: "Values", days: Sequence[date | None]) -> None:
    """A list of values leaves the others out on purpose. Without one, a file that cannot be taken is an error."""
    each = values.plan.product.each
    for problem in dict.fromkeys(problem for day in days for problem in values.refused(day).values()):
        if each and each.values:
            shell.complain("Warning", "yellow", f"Its files are passed over: {problem}")
        else:
            shell.complain("Error", "bold red", f"Its files are passed over: {problem}")
            shell.code = gravest([shell.code, Exit.ERROR])
