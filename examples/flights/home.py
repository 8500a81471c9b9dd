"""Where the example keeps its data, and by how many weeks its dates are moved."""

import os
from datetime import date, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

HERE = Path(__file__).resolve().parent
HOME = Path(os.environ.get("FLIGHTS_HOME", HERE.parent.parent / ".demo")).resolve()
NEW_YORK = "America/New_York"
_NOTE = HOME / "weeks_shifted.txt"


def yesterday() -> date:
    return datetime.now(ZoneInfo(NEW_YORK)).date() - timedelta(days=1)


def shift() -> timedelta:
    """Return how much later than in 2013 the flights are dated. Whole weeks keep each day's weekday."""
    return timedelta(weeks=int(_NOTE.read_text())) if _NOTE.exists() else timedelta()


def move_to_recent_dates(day: date) -> None:
    """Settle the shift that puts a day of 2013 into the past week, unless the folder already has data."""
    if not _NOTE.exists() and not (HOME / "lake").exists():
        HOME.mkdir(parents=True, exist_ok=True)
        _NOTE.write_text(str((yesterday() - day).days // 7))
