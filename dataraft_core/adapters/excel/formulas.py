"""Finding formulas that were never calculated. A program can write them, and they would read as empty or as 0."""

import re
import zipfile
from collections.abc import Iterator
from typing import IO
from xml.etree import ElementTree

BLOCK_BYTES = 1 << 20
_LONGEST_CELL = 1 << 16
_FORMULA = rb'<c r="([A-Z]+)(\d+)"(?![^<>]*t="(?:str|b)")[^<>]*><f\b[^<>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v>%s</v>)?</c>'
"""A formula cell with this result or with none. A result that is the empty text has t="str", and false has t="b"."""


def uncalculated(file: IO[bytes], sheet: str, below: int) -> str | None:
    """Name the first such cell below a row, as in `B2`. Only `.xlsx` and `.xlsm` files are searched."""
    if not zipfile.is_zipfile(file):
        return None
    with zipfile.ZipFile(file) as book:
        if not (path := _path_of(book, sheet)):
            return None
        # XlsxWriter stores 0 for every result, and asks for the workbook to be calculated when it is opened.
        result = b"0?" if re.search(rb'fullCalcOnLoad="(1|true)"', book.read("xl/workbook.xml")) else b""
        with book.open(path) as xml:
            for column, row in _formulas(xml, re.compile(_FORMULA % result)):
                if int(row) > below:
                    return (column + row).decode()
    return None


def _path_of(book: zipfile.ZipFile, sheet: str) -> str | None:
    """Find a sheet's XML in the archive."""
    try:
        sheets = ElementTree.fromstring(book.read("xl/workbook.xml"))
        links = ElementTree.fromstring(book.read("xl/_rels/workbook.xml.rels"))
    except (KeyError, ElementTree.ParseError):
        return None
    named = (one for one in sheets.iterfind(".//{*}sheet") if one.get("name") == sheet)
    ids = {value for one in named for key, value in one.items() if key.endswith("}id")}
    paths = ("xl/" + link.get("Target", "").removeprefix("/xl/") for link in links if link.get("Id") in ids)
    return next((path for path in paths if path in book.namelist()), None)


def _formulas(xml: IO[bytes], pattern: re.Pattern[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """Yield the column and the row of each formula cell that matches, reading whole cells a block at a time."""
    rest = b""
    while block := xml.read(BLOCK_BYTES):
        cells, end, rest = (rest[-_LONGEST_CELL:] + block).rpartition(b"</c>")
        if b"<f" in cells:
            yield from pattern.findall(cells + end)
