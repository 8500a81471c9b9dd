"""What the runs of one call share, or the periods of one range."""

from dataclasses import dataclass, field
from typing import Any

from dataraft_core.commit.catch_up import CatchUp
from dataraft_core.commit.follower import Follower
from dataraft_core.plan.plan import Plan
from dataraft_core.plan.release_log import ReleaseLog
from dataraft_core.prepare.checked import Checked


@dataclass(eq=False)
class Shared:
    is_range: bool = False
    """Each run waits after its lake, so that later ports catch up once for many."""
    at_hand: dict[str, Checked] = field(default_factory=dict)
    """The runs that are under way, with their rows."""
    turns: dict[Follower, tuple[CatchUp, Exception] | None] = field(default_factory=dict)
    """The ports that have had a turn since the last release, each with that turn and its error if it failed."""
    answers: dict[Any, Any] = field(default_factory=dict)
    _logs: dict[str, ReleaseLog] = field(default_factory=dict)
    _followers: dict[str, list[Follower]] = field(default_factory=dict)

    def log(self, plan: Plan) -> ReleaseLog:
        if plan.id not in self._logs:
            self._logs[plan.id] = plan.first_port.release_log()
        return self._logs[plan.id]

    def refresh(self) -> None:
        """Read what others have committed meanwhile, when a log is next asked."""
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
