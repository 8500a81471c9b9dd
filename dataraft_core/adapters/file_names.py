"""Which of the files that a folder, a glob or an archive has are part of a delivery."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from dataraft_core.adapters.compression import without_compression
from dataraft_core.errors import SourceError
from dataraft_core.storage.blob import Blob

_UNFINISHED = (
    *(".filepart", ".part", ".partial", ".tmp", ".temp", ".crdownload", ".download", "._copying_", ".inprogress"),
    *(".incomplete", ".uploading", ".writing", ".bak", ".old", ".orig", "~"),
)
"""What programs add to the name of a file until it is whole, or to their backup of it."""
_HIDDEN = re.compile(r"(^|/)[.~]|(^|/)_[^/]*/")
"""Systems and editors keep their own files under such names, and Spark and Delta theirs in such folders."""


def is_hidden(name: str) -> bool:
    """Return whether a file is some program's own, whatever a source looks for."""
    return _HIDDEN.search(name) is not None


def is_taken(name: str, pattern: str) -> bool:
    """Return whether a file that matches a pattern is read. A pattern can ask for what is otherwise left out."""
    if is_hidden(name) or (_has_underscore(name) and not _has_underscore(pattern)):
        return False
    return not any(name.lower().endswith(ending) and not pattern.lower().endswith(ending) for ending in _UNFINISHED)


def name_order(name: str) -> list[str | int]:
    """Return what sorts names as people do, so that `v10` comes after `v9`."""
    return [int(part) if number % 2 else part for number, part in enumerate(re.split(r"([0-9]+)", name))]


def refuse_doubtful(place: str, left_out: Iterable[str]) -> None:
    """Raise if one of these files, which have the format's ending and are not taken, may be meant as data."""
    for name in left_out:
        if not is_hidden(name):
            raise SourceError(
                f"{place} has {name}. A name that starts with '_' may mean that the file is not to be read, "
                "or nothing at all. Rename the file or move it away, or leave it out with a pattern such as "
                f"[!_]*{Path(name).suffix}."
            )


def refuse_added_endings(place: str, names: Sequence[str], pattern: str, suffixes: Sequence[str]) -> None:
    """Raise for a name such as `b.csv.xyz` among plain ones, unless the pattern asks for it. It may be unfinished."""
    others = [name for name in names if not name.lower().endswith(tuple(suffixes))]
    endings = {name: Path(without_compression(name).lower()).suffixes for name in others}
    if len(others) == len(names) and not any(found and found[-1] in suffixes for found in endings.values()):
        return
    for name, found in endings.items():
        if (
            len(found) > 1
            and found[-2] in suffixes
            and found[-1] not in (*suffixes, ".zip")
            and found[-2] not in pattern
        ):
            raise SourceError(
                f"{place} has {name}, which may be unfinished or a copy. Move it away, or use a pattern such as "
                f"*{found[-2]} to leave it out, or *{found[-2]}* to take it."
            )


def _has_underscore(name: str) -> bool:
    return name.rpartition("/")[2].startswith("_")


def twins(blobs: Sequence[Blob], added: Sequence[object]) -> Iterator[tuple[Blob, Blob]]:
    """Yield pairs of files that have the same bytes, or the same name but for a compression.

    `added` is what each file's place adds to its rows. Files to which it adds other things repeat nothing.
    """
    glances = [_glance(blob) for blob in blobs]
    counts = Counter(glances)
    first: dict[str, Blob] = {}
    repeated = set()
    for blob, glance, more in zip(blobs, glances, added, strict=True):
        marks = [without_compression(blob.label)]
        if counts[glance] > 1:
            marks.append(f"{blob.sha256} {more}")
        for mark in marks:
            if first.setdefault(mark, blob) is not blob and mark not in repeated:
                repeated.add(mark)
                yield first[mark], blob


def _glance(blob: Blob) -> tuple[int, bytes]:
    """Return a file's size and some bytes from its middle, by which most files differ without being hashed."""
    with blob.open() as file:
        return file.size(), file.read_at(64, file.size() // 2)
