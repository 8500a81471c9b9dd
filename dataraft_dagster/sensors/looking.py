"""When a sensor asks for the state of its products. A tick at which nothing has happened asks no lake."""

from collections.abc import Sequence
from dataclasses import dataclass

import dagster as dg

from dataraft_core import Bundle, Product
from dataraft_core.api.orchestration import Survey, sla
from dataraft_dagster.internals import newest_event
from dataraft_dagster.resource import DataRaftResource

LOOKS_EVERY = 300
"""Seconds after which it looks in any case, since a port or a deadline leaves no event."""


@dataclass
class Looking:
    """The start of a sensor's cursor."""

    looked_at: float = 0
    newest_event: int | None = None

    def is_due(self, instance: dg.DagsterInstance) -> bool:
        """Return whether to look now, and note it if so."""
        now, newest = sla.now().timestamp(), newest_event(instance)
        if now - self.looked_at < LOOKS_EVERY and newest == self.newest_event:
            return False
        self.looked_at, self.newest_event = now, newest
        return True


def placed(subjects: Sequence[Product | Bundle], dataraft: DataRaftResource) -> list[Product | Bundle]:
    """Return products and bundles with the resource's places."""
    return [
        each.replace(execution=dataraft.execution_of(each.as_product if isinstance(each, Bundle) else each))
        for each in subjects
    ]


def survey_of(subjects: Sequence[Product | Bundle], dataraft: DataRaftResource) -> Survey:
    return Survey(placed(subjects, dataraft))
