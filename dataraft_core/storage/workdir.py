"""A folder for what must outlive a process."""

import os
from pathlib import Path

from dataraft_core.storage.folder import Folder
from dataraft_core.storage.scratch import Copies, Scratch


class Workdir:
    """The user's own folder. It holds rejected rows, so it is private to the user and ignored by git."""

    def __init__(self, address: str | os.PathLike[str] | None = None) -> None:
        self.root = Folder(address or os.environ.get("DATARAFT_WORKDIR") or ".dataraft")

    def folder(self, area: str) -> Folder:
        """Return an area to read from. Nothing is created."""
        return self.root / area

    def prepared(self, area: str) -> Folder:
        """Return an area to write to."""
        if self.root.local:
            for path in (Path(self.root.uri()), Path(self.root.uri(area))):
                if not path.is_dir():
                    path.mkdir(mode=0o700, parents=True, exist_ok=True)
                    (path / ".gitignore").write_text("*\n")
        return self.folder(area)

    def scratch(self, copies: Copies = "all") -> Scratch:
        """Return room for a run that publishes. On the workdir's disk, its files can be linked instead of copied."""
        return Scratch(lambda: self.prepared("scratch").address if self.root.local else None, copies=copies)


class SharedWorkdir(Workdir):
    """The same areas inside a lake, for everyone who may write there."""

    def __init__(self, root: Folder) -> None:
        self.root = root

    def prepared(self, area: str) -> Folder:
        return self.folder(area)
