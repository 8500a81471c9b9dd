"""What one call asks of the executor, and the events in which the executor reports back."""

import secrets
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Any, Literal

from dataraft_core.definition import sla
from dataraft_core.definition.rule import Waiver
from dataraft_core.execution.result import Result
from dataraft_core.interrupts import raise_if_interrupted
from dataraft_core.storage.folder import Folder
from dataraft_core.storage.workdir import Workdir

State = Literal["reading", "transforming", "checking", "checked", "publishing", "committed", "finished"]


def new_run_id() -> str:
    return f"{sla.now():%Y%m%dT%H%M%S}-{secrets.token_hex(5)}"


@dataclass(frozen=True)
class Settings:
    workdir: Workdir
    business_date: date | None = None
    write: bool = True
    evidence: Folder | None = None
    cache: bool = False
    engine: str = "local"
    waivers: tuple[Waiver, ...] = ()
    run_id: str = field(default_factory=new_run_id)
    """The root's run id."""
    ports: Collection[str] | None = None
    """Those of the root's ports that take part; None for all."""
    carried: tuple[Mapping[str, Any], ...] = ()
    """Waivers recorded with the released rows that this run reads again. They hold whatever the digest."""
    note: Mapping[str, Any] = field(default_factory=dict)
    """More to store with the root's release, such as who rolled it back and why."""


@dataclass(frozen=True)
class Event:
    """A run has entered `state`. `publishing` and `committed` come once for each port."""

    result: Result
    state: State
    port: str | None = None


def enter(result: Result, state: State, port: str | None = None) -> Event:
    raise_if_interrupted()
    result.lifecycle.append((f"{state}:{port}" if port else state, sla.now()))
    return Event(result, state, port)
