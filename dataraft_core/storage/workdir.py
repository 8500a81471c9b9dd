"""The folder for what must outlive a process. It holds rows, so it is private to the user and ignored by git."""

import os
from pathlib import Path

from dataraft_core.storage.folder import Folder
from dataraft_core.storage.scratch import Copies, Scratch


class Workdir:
    def __init__(self, address: str | os.PathLike[str] | None = None) -> None:
        self.root = Folder(address or os.environ.get("DATARAFT_WORKDIR") or ".dataraft")

    def folder(self, area: str) -> Folder:
        """An area to read from. Nothing is created."""
        return self.root / area

    def prepared(self, area: str) -> Folder:
        """An area to write to."""
        if self.root.local:
            for path in (Path(self.root.uri()), Path(self.root.uri(area))):
                if not path.is_dir():
                    path.mkdir(mode=0o700, parents=True, exist_ok=True)
                    (path / ".gitignore").write_text("*\n")
        return self.folder(area)

    def scratch(self, copies: Copies = "all") -> Scratch:
        """Room for a run that publishes. On the workdir's disk, its files can be linked instead of copied."""
        return Scratch(lambda: self.prepared("scratch").address if self.root.local else None, copies=copies)
