"""One path for all files that are given to `init`, perhaps with a date or a sender in it."""

import glob
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path

from dataraft_core.api.shorthand import format_of
from dataraft_core.definition import sla
from dataraft_core.definition.dated_path import DatedPath
from dataraft_core.definition.each import as_value
from dataraft_core.definition.period import Monthly, plain_days
from dataraft_core.definition.slice import Slice
from dataraft_core.errors import DefinitionError, choices

SENDER = "{sender}"
_MONTHS = Monthly("month")
_DATES = (
    (r"(?:19|20)\d\d([-_.]?)\d\d\1\d\d", "%Y{0}%m{0}%d", plain_days()),
    (r"(?:19|20)\d\d([-_]?)\d\d", "%Y{0}%m", _MONTHS),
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
    senders: Mapping[str, Sequence[date]] = field(default_factory=dict)
    """If each sender has a folder, the days of its files."""
    own_path: str | None = None
    """The path of one sender's file, with `SENDER` for its folder."""


def file_set(paths: Sequence[str]) -> FileSet:
    """Return the one path for these files, globs or folders. Raises `DefinitionError` if they have none."""
    files = sorted({file for path in paths for file in _files_at(path)})
    if found := _by_date(files) or _by_sender(files):
        return found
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


def _by_date(files: Sequence[str]) -> FileSet | None:
    """Return the files as one for each period, if they are that."""
    for dated in _dated_paths(files[0]):
        days = [_day_of(dated, file) for file in files]
        if all(day and _is_at(file, dated.on(Slice(day))) for day, file in zip(days, files, strict=True)):
            found = sorted(set(filter(None, days)))
            if len(found) > 1 and all(day.day == 1 for day in found):
                dated = DatedPath(dated.template, _MONTHS)
            return FileSet(files[0] if len(files) == 1 else dated.pattern(), dated, found)
    return None


def _by_sender(files: Sequence[str]) -> FileSet | None:
    """Return the files as those of several senders, if they differ only by the name of one folder, and their dates."""
    parts = [Path(file).parts for file in files]
    if len(set(map(len, parts))) > 1:
        return None
    place = next((place for place, names in enumerate(zip(*parts, strict=True)) if len(set(names)) > 1), None)
    if place is None or place == len(parts[0]) - 1 or any(_dated_paths(part[place]) for part in parts):
        return None
    senders = [part[place] for part in parts]
    if any(re.fullmatch(r"(19|20)\d\d|.*=.*", sender) for sender in senders):
        return None
    own = [
        str(Path(*part[:place], SENDER, *(_with_sender(name, part[place]) for name in part[place + 1 :])))
        for part in parts
    ]
    found = _by_date(sorted(set(own)))
    if not found and len(set(own)) > 1:
        return None
    days: dict[str, list[date]] = {as_value(sender): [] for sender in senders}
    for sender, file in zip(senders, own, strict=True):
        if found and found.dated and (day := _day_of(found.dated, file)):
            days[sender].append(day)
    if not (found and found.dated):
        return FileSet(own[0].replace(SENDER, "*"), senders=days, own_path=own[0])
    return replace(found, path=found.dated.pattern().replace(SENDER, "*"), senders=days, own_path=found.dated.template)


def _with_sender(name: str, sender: str) -> str:
    """A file's name may repeat that of its folder."""
    return re.sub(rf"(?<![^\W_]){re.escape(sender)}(?![^\W_])", SENDER, name) if not sender.isdecimal() else name


def _day_of(path: DatedPath, file: str) -> date | None:
    part = path.slice_of(file)
    return part.period if part else None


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
    for expression, form, period in _DATES:
        for match in reversed(list(re.finditer(rf"(?<!\d){expression}(?!\d)", path))):
            before, after = path[: match.start()], path[match.end() :]
            day = _day_of(DatedPath(_mark(form.format(match[1])), period), match[0])
            # Six bare digits are as likely some number, unless they name a recent month.
            is_doubtful = len(match[0]) == 6 and abs(int(match[0][:4]) - sla.now().year) > _RECENT_YEARS
            if day and not is_doubtful and after.count("/") <= 1:
                # The time of an export, after its date, differs from day to day.
                after = re.sub(r"^([-_T ])\d{4,6}(?!\d)", r"\1*", after)
                found.append(DatedPath(_with_marks(before, day) + _mark(form.format(match[1])) + after, period))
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
