"""Loading dlt, with its telemetry off."""

import os
from typing import Any

from dataraft_core.errors import require


def load_dlt() -> Any:
    """Import dlt. Raises `DependencyError` if it is not installed."""
    os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
    return require("dlt", "A Dlt port or source", "dlt")
