"""`Retention`: for how long `clean` keeps what a product has stored."""

from dataclasses import KW_ONLY, fields
from datetime import timedelta
from typing import Any

from dataraft_core.definition.dates import Duration
from dataraft_core.definition.frozen import Definition, definition


@definition
class Retention(Definition):
    """Each is a `timedelta`, or text such as `"90 days"`. `clean` removes what is older, and nothing that is younger.

    Attributes:
        releases: For releases. The current one and pinned ones stay for longer.
        rejects: For rejected rows and senders' reports. By default they go with the releases of their time.
        archive: For archived files. By default they stay for good.
    """

    _: KW_ONLY
    releases: Duration | None = None
    rejects: Duration | None = None
    archive: Duration | None = None

    @classmethod
    def of(cls, described: Any) -> "Retention":
        """Read what `describe` gave, or None."""
        return cls(**{name: timedelta(seconds=seconds) for name, seconds in (described or {}).items()})

    def describe(self) -> dict[str, float]:
        """Return the durations that are set, in seconds."""
        durations = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: duration.total_seconds() for name, duration in durations.items() if duration is not None}
