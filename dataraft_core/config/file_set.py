"""What the files that are given to `init` have in common: one path for them all, perhaps with a date in it."""

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from dataraft_core.api.shorthand import format_of
from dataraft_core.definition.dated_path import DatedPath
from dataraft_core.errors import DefinitionError, choices

_DATES = (
    (r"(?:19|20)\d\d([-_.]?)\d\d\1\d\d", "%Y{0}%m{0}%d", "day"),
    (r"(?:19|20)\d\d([-_]?)\d\d", "%Y{0}%m", "month"),
)
"""Only those that begin with the year, since the order of day and month is never guessed."""


@dataclass(frozen=True)
class FileSet:
    path: str
    """Reads all of the files at once."""
    dated: DatedPath | None = None
    """The path of one period's file, if their names have dates."""
    days: Sequence[date] = ()


def file_set(paths: Sequence[str]) -> FileSet:
    """Return the one path for these files, globs or folders. Raises `DefinitionError` if they have none."""
    files = sorted({file for path in paths for file in _files_at(path)})
    for dated in _dated_paths(files[0]):
        days = [dated.day_of(file) for file in files]
        if all(day and dated.on(day) == file for day, file in zip(days, files, strict=True)):
            return FileSet(files[0] if len(files) == 1 else dated.pattern(), dated, sorted(filter(None, days)))
    if len(paths) == 1 and not (Path(paths[0]).is_dir() and files != list(paths)):
        return FileSet(paths[0])
    start = _shared_start(files)
    end = _shared_start([file[len(start) :][::-1] for file in files])[::-1]
    pattern = f"{start}*{end}"
    if sorted(glob.glob(pattern)) != files:  # noqa: PTH207
        raise DefinitionError(
            f"No one path names just these files: {choices(files[:5])}. Put those of one table into a folder of their "
            "own, or call init for each table."
        )
    return FileSet(pattern)


def _shared_start(texts: Sequence[str]) -> str:
    """Return what they all begin with, short of a number that the next file may not share."""
    return os.path.commonprefix(texts).rstrip("0123456789")  # noqa: RUF071


def _files_at(path: str) -> list[str]:
    """Return the data files of a folder or a glob. A folder of Parquet parts, or any other path, stands for itself."""
    if Path(path).is_dir():
        found = [str(file) for file in Path(path).iterdir() if file.is_file() and not file.name.startswith((".", "~$"))]
        found = [file for file in found if format_of(file)]
        is_one_table = all(file.endswith(".parquet") and not _dated_paths(file) for file in found)
        return [path] if is_one_table else found
    if not os.path.lexists(path) and (found := glob.glob(path)):  # noqa: PTH207
        return found
    return [path]


def _dated_paths(path: str) -> list[DatedPath]:
    """Return each way to read a date in a file's name, or else in that of its folder."""
    found = []
    for expression, form, unit in _DATES:
        for match in reversed(list(re.finditer(rf"(?<!\d){expression}(?!\d)", path))):
            spelled = form.format(match[1])
            mark = "{business_date}" if spelled == "%Y-%m-%d" else f"{{business_date:{spelled}}}"
            dated = DatedPath(path[: match.start()] + mark + path[match.end() :], unit)
            if path[match.end() :].count("/") <= 1 and dated.day_of(path):
                found.append(dated)
        if found:
            break
    return found
