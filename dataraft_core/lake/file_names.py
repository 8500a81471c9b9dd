"""The names of a table's data files. Each holds the run that wrote it, and its period where the log cannot."""

import re
import secrets
from datetime import date

from dataraft_core.definition.dates import file_name

_DATA_FILE = re.compile(r"part-(.+)-\d{5}(\.[0-9a-f]{16})?(\.p(?P<period>[\dT-]+))?\.parquet")


def data_file(run_id: str, number: int, period: date | None = None) -> str:
    """Return a name for a data file that no other file ever has."""
    ending = f".p{file_name(period)}.parquet" if period else ".parquet"
    return f"part-{run_id}-{number:05}.{secrets.token_hex(8)}{ending}"


def run_of(file: str) -> str | None:
    """The run that wrote a data file."""
    match = _DATA_FILE.fullmatch(file)
    return match[1] if match else None


def period_in(file: str) -> str | None:
    """The period that the name of a data file holds, as text."""
    match = _DATA_FILE.fullmatch(file) if ".p" in file.removesuffix(".parquet") else None
    return match["period"] if match else None
