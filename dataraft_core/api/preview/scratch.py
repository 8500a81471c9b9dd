"""A lake that is thrown away. Its tables start as copies of production's, which is only read."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

from dataraft_core.delivery.digest import digest_of
from dataraft_core.delivery.parallel import in_parallel
from dataraft_core.lake.lake import Lake
from dataraft_core.storage.folder import Folder

_NEEDED = (
    "part-",
    "_delta_log/",
    "_dataraft/changes/",
    "_dataraft/profiles/",
    "_dataraft/removed",
    "_dataraft/bundle",
    "_dataraft/erasures/",
    "_rewritten/",
)
_REQUESTS_AT_ONCE = 16


@dataclass
class ScratchLake:
    room: Path
    lakes: dict[str, Lake] = field(default_factory=dict)
    """The one that has the copy of each product, by its id."""

    def copy(self, production: Lake, ids: list[str], bundle: str | None) -> Lake:
        """Copy the tables of a product, or of a bundle's members, and return the lake that has them."""
        home = self.room / "lakes" / digest_of(production.folder.address)[:16]
        lake = production.replace(uri=home)
        if bundle:
            _copy(
                production.bundle_home(bundle).log.folder / "releases", lake.bundle_home(bundle).log.folder / "releases"
            )
        for id in ids:
            _copy(production.table(id).folder, lake.table(id).folder, _NEEDED)
            self.lakes[id] = lake
        return lake


def _copy(source: Folder, target: Folder, starts: tuple[str, ...] = ("",)) -> None:
    """Data files never change, so on a disk a link stands for each. The log is listed first, so it names no others."""
    names = [f"_delta_log/{name}" for name in (source / "_delta_log").names()]
    files = (entry.name for entry in source.entries(recursive=True) if entry.is_file)
    names += [name for name in files if name.startswith(starts) and not name.startswith(("_delta_log/", "."))]

    def copy_one(name: str) -> None:
        path = Path(target.uri(name))
        path.parent.mkdir(parents=True, exist_ok=True)
        if source.local and name.startswith("part-"):
            path.symlink_to(source.uri(name))
            return
        with source.open(name) as file, path.open("wb") as copy:
            shutil.copyfileobj(file, copy)

    list(in_parallel(copy_one, names, spare=0 if source.local else _REQUESTS_AT_ONCE))
