"""What the runs of one call share, or the periods of one range."""

import functools
from dataclasses import dataclass, field
from typing import Any

from dataraft_core.commit.catch_up import CatchUp
from dataraft_core.commit.follower import Follower
from dataraft_core.commit.retained import Retained
from dataraft_core.definition.slice import Slice
from dataraft_core.plan.plan import Plan
from dataraft_core.plan.release_log import ReleaseLog
from dataraft_core.prepare.checked import Checked
from dataraft_core.storage.requests import at_once


@dataclass(eq=False)
class Shared:
    is_range: bool = False
    """Each run waits after its lake, so that later ports catch up once for many."""
    at_hand: dict[str, Checked] = field(default_factory=dict)
    """The runs that are under way, with their rows."""
    turns: dict[Follower, tuple[CatchUp, Exception] | None] = field(default_factory=dict)
    """The ports that have had a turn since the last release, each with that turn and its error if it failed."""
    answers: dict[Any, Any] = field(default_factory=dict)
    has_none_retained: set[str] = field(default_factory=set)
    """The products whose lake is in a store, and had no run waiting and no pull failed when the latest run began."""
    upstream: dict[tuple[str, Slice], Any] = field(default_factory=dict)
    """The results of the upstream products that have run for the latest date, which all of its values read."""
    _logs: dict[str, ReleaseLog] = field(default_factory=dict)
    _followers: dict[str, list[Follower]] = field(default_factory=dict)

    def log(self, plan: Plan) -> ReleaseLog:
        if plan.id not in self._logs:
            self._logs[plan.id] = plan.first_port.release_log()
        return self._logs[plan.id]

    def look_at_lake(self, plan: Plan) -> str | None:
        """Read all that a new run needs beside the log, and return the bundle of which the product is a member."""
        log = self.log(plan)
        # The log is asked first, since an answer shows that the bucket exists.
        log.current_release()
        marks = [functools.partial(getattr, follower, "mark") for follower in self.followers(plan)]
        bundle, is_empty, *_ = at_once(log.private, log.bundle_id, Retained(plan, log).is_empty, *marks)
        if is_empty and not log.private.local:
            self.has_none_retained.add(plan.id)
        return bundle

    def keep_upstream(self, key: tuple[str, Slice], result: Any) -> None:
        self.upstream = {other: kept for other, kept in self.upstream.items() if other[1] == key[1]} | {key: result}

    def refresh(self) -> None:
        """Read what others have committed meanwhile, when a log is next asked."""
        self.has_none_retained.clear()
        for log in self._logs.values():
            log.refresh()

    def start_afresh(self) -> None:
        """Read each log and each mark again when it is next needed."""
        self.refresh()
        for followers in self._followers.values():
            for follower in followers:
                follower.forget()

    def followers(self, plan: Plan) -> list[Follower]:
        if plan.id not in self._followers:
            self._followers[plan.id] = [Follower(plan, port, self.log(plan)) for port in plan.later_ports]
        return self._followers[plan.id]
