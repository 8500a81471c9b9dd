"""What only the XML of an `.xlsx` workbook tells: formulas with no result, leading zeros, and totals rows."""

import contextlib
import posixpath
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO
from xml.etree import ElementTree

import numpy as np

from dataraft_core.adapters.archive import refuse_bomb
from dataraft_core.errors import SourceError
from dataraft_core.storage.blob import Blob

BLOCK_BYTES = 1 << 20
MOST_TEXT = 500 << 20
_LONGEST_CELL = 1 << 16
_FORMULA = rb'<c r="([A-Z]+)(\d+)"(?![^<>]*t="(?:str|b)")[^<>]*><f\b[^<>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v>%s</v>)?</c>'
"""A formula cell with this result or with none. A result that is the empty text has t="str", and false has t="b"."""
_PADDING = re.compile(r"0[-0 ]*0")


@dataclass
class Markup:
    """Rows and columns count from 1."""

    uncalculated: list[tuple[int, str]] = field(default_factory=list)
    """The row and the name of the first few formula cells with no result."""
    paddings: dict[tuple[int, int], str] = field(default_factory=dict)
    """The format, such as `00000`, of each cell that shows leading zeros, by row and column."""
    totals: dict[int, range] = field(default_factory=dict)
    """The columns of each row that a table marks as its totals."""


def refuse_huge(file: IO[bytes], blob: Blob) -> None:
    """Raise before a small file is opened that holds more text than fits in memory."""
    if not zipfile.is_zipfile(file):
        return
    with zipfile.ZipFile(file) as book:
        refuse_bomb(book, blob)
        if "xl/sharedStrings.xml" not in book.namelist():
            return
        codes = np.frombuffer(book.read("xl/sharedStrings.xml").replace(b"</si>", b"\0"), np.uint8)
        lengths = np.diff(np.flatnonzero(codes == 0), prepend=0)
        sheets = [member for member in book.infolist() if member.filename.startswith("xl/worksheets/")]
        # A cell that names a shared text takes at least 20 bytes.
        if not len(lengths) or lengths.max() * sum(sheet.file_size for sheet in sheets) // 20 <= MOST_TEXT:
            return
        text = 0
        for cells in (cells for sheet in sheets for cells in _blocks(book, sheet.filename)):
            named = np.array(re.findall(rb't="s"[^<>]*><v>(\d{1,9})<', cells), np.int64)
            text += lengths.take(named, mode="clip").sum()
            if text > MOST_TEXT:
                raise SourceError(f"{blob.label} holds over {MOST_TEXT >> 20} MB of text, the limit for a workbook.")


def read_markup(file: IO[bytes], sheet: str) -> Markup:
    markup = Markup()
    if not zipfile.is_zipfile(file):
        return markup
    with zipfile.ZipFile(file) as book:
        if not (path := _path_of(book, sheet)):
            return markup
        markup.totals = dict(_totals(book, path))
        # XlsxWriter stores 0 for every result, and asks for the workbook to be calculated when it is opened.
        result = b"0?" if re.search(rb'fullCalcOnLoad="(1|true)"', book.read("xl/workbook.xml")) else b""
        styles = _padding_styles(book)
        padded = rb'<c r="([A-Z]+)(\d+)"[^<>]* s="(%s)"[^<>/]*>' % b"|".join(styles)
        for cells in _blocks(book, path):
            if b"<f" in cells and len(markup.uncalculated) < 10_000:
                found = re.findall(_FORMULA % result, cells)
                markup.uncalculated += [(int(row), (column + row).decode()) for column, row in found]
            if styles:
                for column, row, style in re.findall(padded, cells):
                    markup.paddings[int(row), _column_number(column.decode())] = styles[style]
    return markup


def with_zeros(number: int, padding: str) -> str:
    """Spell a number as a format such as `00000` or `000-0000` shows it."""
    digits = str(number).zfill(padding.count("0"))
    extra = len(digits) - padding.count("0")
    rest = iter(digits[extra:])
    return digits[:extra] + "".join(next(rest) if mark == "0" else mark for mark in padding)


def _xml(book: zipfile.ZipFile, path: str) -> ElementTree.Element:
    with contextlib.suppress(KeyError, ElementTree.ParseError):
        return ElementTree.fromstring(book.read(path))
    return ElementTree.Element("absent")


def _linked(book: zipfile.ZipFile, path: str) -> dict[str | None, str]:
    """Return the parts of the archive that one part links to, by the ids of the links."""
    folder, name = posixpath.split(path)
    links = _xml(book, f"{folder}/_rels/{name}.rels")
    return {
        link.get("Id"): posixpath.normpath(posixpath.join(folder, link.get("Target", ""))).lstrip("/") for link in links
    }


def _path_of(book: zipfile.ZipFile, sheet: str) -> str | None:
    """Find a sheet's XML in the archive."""
    named = (one for one in _xml(book, "xl/workbook.xml").iterfind(".//{*}sheet") if one.get("name") == sheet)
    links = _linked(book, "xl/workbook.xml")
    paths = (links.get(value) for one in named for key, value in one.items() if key.endswith("}id"))
    return next((path for path in paths if path in book.namelist()), None)


def _totals(book: zipfile.ZipFile, sheet_path: str) -> Iterator[tuple[int, range]]:
    for path in _linked(book, sheet_path).values():
        table = _xml(book, path) if "/tables/" in path else None
        if table is None or table.get("totalsRowCount", "0") == "0":
            continue
        if match := re.fullmatch(r"([A-Z]+)\d+:([A-Z]+)(\d+)", table.get("ref", "")):
            yield int(match[3]), range(_column_number(match[1]), _column_number(match[2]) + 1)


def _padding_styles(book: zipfile.ZipFile) -> dict[bytes, str]:
    """Return the formats that show leading zeros, by the number of each style that has one."""
    styles, formats = _xml(book, "xl/styles.xml"), {}
    for element in styles.iterfind("{*}numFmts/{*}numFmt"):
        code = re.sub(r'[\\"]', "", element.get("formatCode", "").partition(";")[0])
        if _PADDING.fullmatch(code):
            formats[element.get("numFmtId")] = code
    used = enumerate(style.get("numFmtId") for style in styles.iterfind("{*}cellXfs/{*}xf"))
    return {b"%d" % number: formats[format_id] for number, format_id in used if format_id in formats}


def _blocks(book: zipfile.ZipFile, path: str) -> Iterator[bytes]:
    """Yield a sheet's XML in blocks of whole cells."""
    rest = b""
    with book.open(path) as xml:
        while block := xml.read(BLOCK_BYTES):
            cells, end, rest = (rest[-_LONGEST_CELL:] + block).rpartition(b"</c>")
            yield cells + end


def _column_number(letters: str) -> int:
    number = 0
    for letter in letters:
        number = number * 26 + ord(letter) - ord("A") + 1
    return number
