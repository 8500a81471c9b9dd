"""The names under which the log's index has versions. A run's release is under the run's id, which has no space."""

from collections.abc import Collection, Iterator, Mapping

from dataraft_core.definition.slice import Slice
from dataraft_core.lake.snapshot import Action, indexed

_SINCE, _UNTIL = "port since ", "port until "


def first_for(run: Slice) -> str:
    """Name the first release for a business date and a value."""
    return f"first {run.file_name}"


def decided(port: str, run_id: str = "") -> str:
    """Name the last decision on what a port is to get of a run."""
    return f"decided {port} {run_id}"


def naming(index: Mapping[str, int], named: Collection[str], version: int, anew: bool = False) -> Iterator[Action]:
    """Yield the actions of a commit that names some ports. With `anew`, no earlier commit counts for them."""
    for port in named:
        if anew or _SINCE + port not in index:
            yield indexed(_SINCE + port, version)
        yield indexed(_UNTIL + port, version)


def ports(index: Mapping[str, int]) -> list[str]:
    return [name.removeprefix(_SINCE) for name in index if name.startswith(_SINCE)]


def span_of(index: Mapping[str, int], port: str) -> range:
    return range(index.get(_SINCE + port, 0), index.get(_UNTIL + port, -1) + 1)


def positions(index: Mapping[str, int], port: str) -> dict[str, int]:
    """Return, for each run, the version that last said what a port is to get of it."""
    releases = {name: version for name, version in index.items() if " " not in name}
    return releases | decisions(index, port)


def decisions(index: Mapping[str, int], port: str) -> dict[str, int]:
    """Return the version of the last decision on each run that has one for a port."""
    start = decided(port)
    return {name.removeprefix(start): version for name, version in index.items() if name.startswith(start)}
