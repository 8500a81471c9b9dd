"""Finding formulas that were never calculated. A program can write them, and they would read as empty or as 0."""

import re
import zipfile
from collections.abc import Iterator
from typing import IO
from xml.etree import ElementTree

CHUNK = 1 << 20
_LONGEST_CELL = 1 << 16
_FORMULA = rb'<c r="([A-Z]+)(\d+)"(?![^<>]*t="(?:str|b)")[^<>]*><f\b[^<>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v>%s</v>)?</c>'
"""A formula cell with this result or with none. A result that is the empty text has t="str", and false has t="b"."""


def uncalculated(file: IO[bytes], sheet: str, below: int) -> str | None:
    """The first such cell below a row, such as `B2`. Only `.xlsx` and `.xlsm` files are searched."""
    if not zipfile.is_zipfile(file):
        return None
    with zipfile.ZipFile(file) as book:
        if not (part := _part_of(book, sheet)):
            return None
        # XlsxWriter stores 0 for every result, and asks for the workbook to be calculated when it is opened.
        awaits_calculation = re.search(rb'fullCalcOnLoad="(1|true)"', book.read("xl/workbook.xml"))
        no_result = re.compile(_FORMULA % (b"0?" if awaits_calculation else b""))
        with book.open(part) as xml:
            cells = (cell for chunk in _whole_cells(xml) if b"<f" in chunk for cell in no_result.findall(chunk))
            return next(((column + row).decode() for column, row in cells if int(row) > below), None)


def _part_of(book: zipfile.ZipFile, sheet: str) -> str | None:
    try:
        sheets, links = (
            ElementTree.fromstring(book.read(f"xl/{name}")) for name in ("workbook.xml", "_rels/workbook.xml.rels")
        )
    except (KeyError, ElementTree.ParseError):
        return None
    named = (one for one in sheets.iterfind(".//{*}sheet") if one.get("name") == sheet)
    ids = {value for one in named for key, value in one.items() if key.endswith("}id")}
    parts = ("xl/" + link.get("Target", "").removeprefix("/xl/") for link in links if link.get("Id") in ids)
    return next((part for part in parts if part in book.namelist()), None)


def _whole_cells(xml: IO[bytes]) -> Iterator[bytes]:
    rest = b""
    while chunk := xml.read(CHUNK):
        cells, end, rest = (rest[-_LONGEST_CELL:] + chunk).rpartition(b"</c>")
        yield cells + end
