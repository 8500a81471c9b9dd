"""What people are told, and handing it to each receiver once."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import dagster as dg

from dataraft_core.api.orchestration import explain

_MOST_UNSENT = 1000
_SENDING_SECONDS = 20
"""Dagster ends a tick after 60 seconds, and all of its alerts would then be sent again."""


@dataclass(frozen=True)
class Alert:
    """What `on_alert` is called with.

    Attributes:
        kind: `blocked`, `partial` or `error` for a run, `late` or `missing` for a business date, and `behind` or
            `stale` for what `status` finds.
        product: The product's id.
        business_date: The date, if there is one.
        message: What happened. It holds no cell value.
        port: The port whose SLA was missed, or that is behind.
        run_id: Dagster's, for an alert about a run.
        partition: The value that it is about, if the product has an `Each`.
    """

    kind: Literal["blocked", "partial", "error", "late", "missing", "behind", "stale"]
    product: str
    business_date: str | None
    message: str
    port: str | None = None
    run_id: str | None = None
    partition: str | None = None


OnAlert = Callable[[Alert], object] | Sequence[Callable[[Alert], object]] | None


def send(
    unsent: list[dict[str, Any]], receivers: Sequence[Callable[[Alert], object]], context: dg.SensorEvaluationContext
) -> list[dict[str, Any]]:
    """Give each receiver the alerts that it lacks. Returns those that one still lacks, with who has them."""
    give_up, left = time.monotonic() + _SENDING_SECONDS, []
    for entry in unsent:
        received = set(entry.pop("received", ()))
        for number, receiver in enumerate(receivers):
            if number in received or time.monotonic() > give_up:
                continue
            try:
                receiver(Alert(**entry))
                received.add(number)
            except Exception as error:
                context.log.warning(f"on_alert failed, and gets the alert again at the next tick: {explain(error)}")
        if not received >= set(range(len(receivers))):
            left.append({**entry, "received": sorted(received)})
    return left[-_MOST_UNSENT:]
