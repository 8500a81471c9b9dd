"""How a file separates, quotes and comments, and its first records as such a dialect gives them."""

import contextlib
import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from dataraft_core.adapters.header import Record


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str | None = '"'
    escape: str | None = None
    comment: str | None = None
    doubts_quotes: bool = False
    """Nothing declares that the file quotes its fields."""
    quotes_everything: bool = False
    """Then a quoted empty field is the only way to write a null."""
    spaced: bool = False
    """A space stands before every unquoted field but the first, and is no part of the value."""

    @property
    def field(self) -> str:
        """A pattern for one field, without the spaces before it."""
        mark, quote, escape = (re.escape(text or "") for text in (self.delimiter, self.quote, self.escape))
        escaped = rf"|{escape}(?s:.)" if escape else ""
        bare = rf"(?:[^{mark}{escape}\r\n]++{escaped})*+"
        if not quote:
            return bare
        return rf"(?:{self.opened}{quote}{self.blanks}|(?!{quote}){bare})"

    @property
    def blanks(self) -> str:
        """A pattern for the spaces and tabs after a closing quote, which are no part of the value."""
        others = " \t".replace(self.delimiter, "")
        return f"[{others}]*+"

    @property
    def opened(self) -> str:
        """A pattern for a quoted field, up to its closing quote."""
        quote, escape = (re.escape(text or "") for text in (self.quote, self.escape))
        escaped = rf"|{escape}(?s:.)" if escape else ""
        return rf"{quote}(?:[^{quote}{escape}]++|{quote}{quote}{escaped})*+"

    @property
    def leading_fields(self) -> str:
        """A pattern for a record, up to its last field."""
        spaces = " *+" if self.spaced else ""
        return rf"(?:{spaces}{self.field}{re.escape(self.delimiter)})*+{spaces}"

    @property
    def record(self) -> str:
        """A pattern for a record or a comment, with the line's end."""
        comment = re.escape(self.comment) if self.comment else "(?!)"
        return rf"(?:{comment}[^\r\n]*+|{self.leading_fields}{self.field})(?:\r\n|\n|\r)"

    def records(self, lines: Sequence[str], most: int) -> tuple[list[Record], list[int]]:
        """Return the first records of some lines, and the numbers of the comment lines among them."""
        records, comments, taken = list[Record](), list[int](), list[int]()

        def uncommented() -> Iterator[str]:
            for number, line in enumerate(lines, 1):
                if self.comment and not taken and line.startswith(self.comment):
                    comments.append(number)
                else:
                    taken.append(number)
                    yield line

        reader = csv.reader(
            uncommented(),
            delimiter=self.delimiter,
            quotechar=self.quote,
            escapechar=self.escape,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            skipinitialspace=self.delimiter != " ",
        )
        with contextlib.suppress(csv.Error):
            for cells in reader:
                records.append(Record(taken[0], taken[-1], cells))
                taken.clear()
                if len(records) >= most:
                    break
        return records, comments

    def cells(self, line: str) -> Sequence[str]:
        """Split a line that is no row, such as a footer's."""
        records, _ = replace(self, comment=None).records([line], 1)
        return records[0].cells if records else [line]

    def with_habits(self, texts: Sequence[str]) -> "Dialect":
        """Return it with what the text of the header and the first rows shows of spaces and quotes."""
        mark, quote = re.escape(self.delimiter), re.escape(self.quote or "")
        if not quote:
            bare, quotes_everything = "\n".join(texts), False
        else:
            bare = re.sub(f"{quote}[^{quote}]*{quote}", " ", "\n".join(texts))
            quoted = re.compile(rf"{self.opened}{quote}(?:{mark} *{self.opened}{quote})*{mark}*")
            quotes_everything = all(quoted.fullmatch(text) for text in texts if text.strip(self.delimiter))
        spaced = f"{self.delimiter} " in next(iter(texts), "") and not re.search(rf"{mark}[^ {mark}\n]", bare)
        return replace(self, quotes_everything=quotes_everything, spaced=spaced and self.delimiter != " ")
