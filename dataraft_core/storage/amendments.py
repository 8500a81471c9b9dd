"""Files that were written again. A release's record cannot change, so their digests lie apart."""

from collections.abc import Iterator
from typing import Any

from dataraft_core.definition import sla
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.folder import Folder

FORMAT = 1
_FOLDER = "_rewritten"


def is_intact(folder: Folder, name: str, sha256: str, recorded: str) -> bool:
    """Return whether a file's digest is the one that was recorded with it, or that of an amendment of those bytes."""
    if sha256 == recorded:
        return True
    amendment = (folder / _FOLDER).read_record(_record_name(name, sha256), FORMAT)
    return amendment is not None and amendment["recorded"] == recorded


def amend(folder: Folder, name: str, recorded: str, content: Blob, **notes: Any) -> None:
    """Put other bytes in a file's place. The amendment comes first, so the file is intact at every moment."""
    amendment = {"recorded": recorded, "at": sla.now().isoformat(), **notes}
    (folder / _FOLDER).write_record(_record_name(name, content.sha256), amendment, FORMAT)
    with folder.writing(name) as path:
        content.copy_to(path)


def amendments_in(folder: Folder) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each amendment with the name of its file."""
    records = folder / _FOLDER
    for name in records.names():
        if record := records.read_record(name, FORMAT):
            yield name.rsplit(".", 2)[0], record


def _record_name(name: str, sha256: str) -> str:
    return f"{name}.{sha256}.json"
