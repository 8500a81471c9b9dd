"""What a disk or an object store says of one file or folder."""

from typing import NamedTuple


class Entry(NamedTuple):
    name: str
    """Its path from the folder that was asked, with `/` between the parts."""
    is_file: bool
    size: int = 0
    mtime_ns: int = 0
