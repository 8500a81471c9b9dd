"""Finding a table's header among the first records of a file or sheet."""

from collections import Counter
from collections.abc import Collection, Sequence

SEARCHED_RECORDS = 100
"""The header must be among this many records."""

Record = Sequence[str]


def locate_header(records: Sequence[Record], expected: Collection[str]) -> tuple[tuple[int, int], int] | None:
    """Return the score of the best header, and its index. Scores compare between ways of splitting one file.

    A score is the number of expected names in the header, and then the number of cells in records of its width.
    """
    filled = {index: count for index, record in enumerate(records) if (count := _filled(record))}
    if not filled:
        return None
    wanted = {_folded(name) for name in expected}
    hits = {index: len(wanted.intersection(map(_folded, records[index]))) for index in filled}
    best = max(hits, key=lambda index: hits[index])
    if not hits[best]:
        best = _below_titles(records, filled)
    width = len(records[best])
    if width == 1:
        return (hits[best], 0), best
    return (hits[best], sum(width for index in filled if index >= best and len(records[index]) == width)), best


def column_names(header: Record, expected: Collection[str]) -> list[str]:
    """Return the header's names, spelled as expected where only letter case or stray spaces differ."""
    spellings = {_folded(name): name for name in expected}
    return [spellings.get(_folded(cell), cell.strip()) for cell in header]


def looks_like_data(record: Record, header: Record) -> bool:
    """Whether a record above the header is a full row. Such a one is no title, and must not vanish."""
    return _filled(record) >= _filled(header) >= 3


def _below_titles(records: Sequence[Record], filled: dict[int, int]) -> int:
    """Find a header with no names to look for, by skipping only the lines that cannot head the table below them."""
    widths = Counter(len(records[index]) for index in filled)
    width = max(widths, key=lambda width: (widths[width], width))
    for index, count in filled.items():
        before_gap = any(later not in filled for later in range(index + 1, min(index + 4, len(records))))
        lone_cell = count == 1 and (width >= 3 or (len(records[index]) == width == 2 and not records[index][1]))
        if not lone_cell and not (count < width and len(records[index]) != width and before_gap):
            return index
    return next(iter(filled))


def _filled(record: Record) -> int:
    return sum(bool(cell.strip()) for cell in record)


def _folded(name: str) -> str:
    return " ".join(name.split()).casefold()
