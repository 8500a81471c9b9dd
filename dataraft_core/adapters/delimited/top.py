"""The top of a delimited file: its first lines, and the delimiter under which they make a table."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dataraft_core.adapters.cells import filled, is_value
from dataraft_core.adapters.delimited.blocks import Chunks
from dataraft_core.adapters.delimited.dialect import Dialect
from dataraft_core.adapters.delimited.parse import BOM
from dataraft_core.adapters.header import Doubt, Header, Record
from dataraft_core.errors import SourceError

HEAD_BYTES = 1 << 20
_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}


@dataclass(frozen=True)
class Top:
    """A file's first lines, read in one dialect."""

    dialect: Dialect
    records: list[Record]
    comments: list[int]
    header: Header | None

    @functools.cached_property
    def body(self) -> list[Record]:
        last = self.header.last_line if self.header else 0
        return [record for record in self.records if record.line > last and filled(record.cells)]

    @property
    def width(self) -> int:
        return len(self.header.names) if self.header else 0

    @property
    def fit(self) -> tuple[int, int]:
        """How well the dialect fits: the expected names in the header, and then the cells in records of its width."""
        if not self.header or self.width == 1:
            return self.header.hits if self.header else -1, 0
        return self.header.hits, self.width * (1 + sum(len(record.cells) == self.width for record in self.body))

    @property
    def is_even(self) -> bool:
        return self.width > 1 and all(len(record.cells) == self.width for record in self.body)


def read_head(chunks: Chunks, place: str) -> tuple[bytes, list[bytes]]:
    """Return the bytes at the start of a file, and the first whole lines among them."""
    head = b""
    while len(head) < HEAD_BYTES + len(BOM) and (more := chunks.read()):
        head += more
    head = head.removeprefix(BOM)
    if b"\0" in head[:4]:
        raise UnicodeError("UTF-16 with no byte-order mark is valid UTF-8, but is not text.")
    lines = head[:HEAD_BYTES].splitlines(keepends=True)
    if len(head) >= HEAD_BYTES:
        lines = lines[:-1]  # The last may be incomplete.
    if head and not lines:
        raise SourceError(f"The first line of {place} is longer than {HEAD_BYTES >> 20} MB. Is it delimited text?")
    return head, lines


def best_top(
    lines: Sequence[str],
    dialects: Sequence[Dialect],
    most: int,
    header_in: Callable[[Sequence[Record]], Header | None],
    expected: int,
) -> Top:
    """Return the lines in the dialect that fits best. If two fit and no name tells, its header has a doubt."""
    tops = []
    for dialect in dialects:
        records, comments = dialect.records(lines, most)
        tops.append(Top(dialect, records, comments, header_in(records)))
        if tops[-1].fit[0] >= expected > 1 and tops[-1].is_even:
            return tops[-1]
    best = max(tops, key=lambda top: top.fit)
    rivals = [top for top in tops if top.is_even and top.fit[0] == best.fit[0] and top.body]
    if len(rivals) > 1 and rivals[0].dialect.delimiter == "\t":
        # Only a file that is named for its tabs has them first.
        return rivals[0]
    if len(rivals) > 1 and best.header:
        marks = " or at ".join(_NAMES[top.dialect.delimiter] for top in rivals)
        first = next(iter(best.header.records), best.body[0])
        best.header.doubts.insert(0, Doubt(first, f"could be split at {marks}", "Set delimiter="))
    if best.header and best.width == 1 and not expected:
        best.header.doubts.extend(_hidden_rows(tops, best))
    return best


def _hidden_rows(tops: Sequence[Top], best: Top) -> list[Doubt]:
    """Return a doubt if what seems to be one column has a line that another delimiter splits into several values."""
    for top in tops:
        for record in top.records if top is not best else ():
            if sum(map(is_value, record.cells)) > 1 and len(record.cells) > 2 and top.dialect.delimiter != ",":
                whole = record._replace(cells=[top.dialect.delimiter.join(record.cells)])
                return [Doubt(whole, f"could be split at {_NAMES[top.dialect.delimiter]}", "Set delimiter=")]
    return []
