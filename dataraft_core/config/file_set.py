"""What the files that are given to `init` have in common: one path for them all, perhaps with a date in it."""

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from dataraft_core.api.shorthand import format_of
from dataraft_core.definition import sla
from dataraft_core.definition.dated_path import DatedPath
from dataraft_core.errors import DefinitionError, choices

_DATES = (
    (r"(?:19|20)\d\d([-_.]?)\d\d\1\d\d", "%Y{0}%m{0}%d", "day"),
    (r"(?:19|20)\d\d([-_]?)\d\d", "%Y{0}%m", "month"),
)
"""Only those that begin with the year, since the order of day and month is never guessed."""
_RECENT_YEARS = 10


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
        if all(day and _is_at(file, dated.on(day)) for day, file in zip(days, files, strict=True)):
            found = sorted(set(filter(None, days)))
            if len(found) > 1 and all(day.day == 1 for day in found):
                dated = DatedPath(dated.template, "month")
            return FileSet(files[0] if len(files) == 1 else dated.pattern(), dated, found)
    if len(paths) == 1 and not (Path(paths[0]).is_dir() and files != list(paths)):
        return FileSet(paths[0])
    if len(files) == 1:
        return FileSet(files[0])
    start = _shared_start(files)
    end = _shared_start([file[len(start) :][::-1] for file in files])[::-1]
    pattern = f"{start}*{end}"
    if sorted(glob.glob(pattern)) != files:  # noqa: PTH207
        raise DefinitionError(
            f"No one path names just these files: {choices(files[:5])}. Put those of one table into a folder of their "
            "own, or call init for each table."
        )
    return FileSet(pattern)


def _is_at(file: str, path: str) -> bool:
    return re.fullmatch(re.escape(path).replace(r"\*", r"\d+"), file) is not None


def _shared_start(texts: Sequence[str]) -> str:
    """Return the whole words that they all begin with. The next file may not share a part of one."""
    return re.sub(r"[^\W_]+$", "", os.path.commonprefix(texts))  # noqa: RUF071


def _files_at(path: str) -> list[str]:
    """Return the data files of a folder or a glob. A folder of Parquet parts, or any other path, stands for itself."""
    if Path(path).is_dir():
        inside = [file for file in Path(path).iterdir() if file.is_file()] or Path(path).glob("*/*")
        found = [str(file) for file in inside if format_of(str(file)) and not file.name.startswith((".", "~$"))]
        is_one_table = all(file.endswith(".parquet") and ("=" in file or not _dated_paths(file)) for file in found)
        return [path] if is_one_table else found
    if not os.path.lexists(path) and (found := glob.glob(path)):  # noqa: PTH207
        return found
    return [path]


def _dated_paths(path: str) -> list[DatedPath]:
    """Return each way to read a date in a file's name, or else in that of its folder."""
    found = []
    for expression, form, unit in _DATES:
        for match in reversed(list(re.finditer(rf"(?<!\d){expression}(?!\d)", path))):
            before, after = path[: match.start()], path[match.end() :]
            day = DatedPath(_mark(form.format(match[1])), unit).day_of(match[0])
            # Six bare digits are as likely some number, unless they name a recent month.
            is_doubtful = len(match[0]) == 6 and abs(int(match[0][:4]) - sla.now().year) > _RECENT_YEARS
            if day and not is_doubtful and after.count("/") <= 1:
                # The time of an export, after its date, differs from day to day.
                after = re.sub(r"^([-_T ])\d{4,6}(?!\d)", r"\1*", after)
                found.append(DatedPath(_with_marks(before, day) + _mark(form.format(match[1])) + after, unit))
        if found:
            break
    return found


def _with_marks(start: str, day: date) -> str:
    """Return the start of a path with a mark for each folder that is named after the day, its month or its year."""
    for form in ("%Y/%m/%d", "%Y-%m-%d", "%Y%m%d", "%Y/%m", "%Y-%m", "%Y%m", "%Y"):
        start = re.sub(rf"(?<![^/]){day:{form}}(?=/)", _mark(form), start)
    return start


def _mark(form: str) -> str:
    return "{business_date}" if form == "%Y-%m-%d" else f"{{business_date:{form}}}"
