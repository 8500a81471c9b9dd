"""Random tables in random layouts and notations are read back exactly or refused, and never misread."""

import csv
import io
import random
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path

import pytest
import xlsxwriter
from support import checked

import dataraft_core as dr

COLUMNS = {"name": "string", "code": "string", "qty": "int64", "amount": "decimal(14,2)", "day": "date"}
NAMES = ["Ulm", "Smith, John", 'a 12" disc', "x;y", "two\nlines", "Zoë", "#7 Mill Road", "a|b"]


def random_rows(rng):
    size = rng.choice([10, 10**4, 10**7])
    return [
        {
            "name": rng.choice(NAMES),
            "code": rng.choice(["00420", "250.1", "250.10", "A7"]),
            "qty": rng.randrange(-size, size),
            "amount": Decimal(rng.randrange(-size * 100, size * 100)).scaleb(-2),
            "day": date(2026, 1, 1) + timedelta(rng.randrange(365)),
        }
        for _ in range(rng.choice([1, 2, 3, 8, 30]))
    ]


class Spelling:
    def __init__(self, rng):
        self.group, self.mark = rng.choice([("", "."), ("", ","), (",", "."), (".", ","), (" ", ","), ("'", ".")])
        self.negative, self.currency = rng.choice(["-{}", "{}-", "({})"]), rng.choice(["{}", "${}", "{} €"])
        self.date_format = rng.choice(["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d/%m/%Y", "%d %b %Y", "%Y%m%d"])

    def number(self, value, currency="{}"):
        text = currency.format(f"{abs(value):,}".translate({ord(","): self.group, ord("."): self.mark}))
        return self.negative.format(text) if value < 0 else text

    def cells(self, row):
        amounts = [self.number(row["qty"]), self.number(row["amount"], self.currency)]
        return [row["name"], row["code"], *amounts, row["day"].strftime(self.date_format)]


def random_file(rng, rows):
    """Write the rows. Returns the source as it is when nothing is declared, the options for all, and the spelling."""
    delimiter = rng.choice(",;\t|")
    spelling = Spelling(rng)
    above = rng.choice([[], [], [["Stock in May"]], [["Stock in May"], []], [["Report:", "Stock"], []]])
    header = rng.choice([[list(COLUMNS)]] * 4 + [[], [list(COLUMNS), ["text", "text", "pieces", "EUR", "date"]]])
    total = ["Total", "", spelling.number(sum(row["qty"] for row in rows)), "", ""]
    below = rng.choice([[], [], [], [total], [[], ["Source: our till"]], [["***END OF FILE***"]]])
    body = [spelling.cells(row) for row in rows]
    if rng.random() < 0.3:
        body.insert(rng.randrange(1, len(body) + 1), [])
    lines = [*above, *header, *body, *below]
    options = {"header": len(above) + len(header) or False, "columns": list(COLUMNS), "footer": len(below)}
    options |= {"decimal": spelling.mark, "date_format": spelling.date_format}
    if rng.random() < 0.25:
        with xlsxwriter.Workbook("t.xlsx") as book:
            sheet = book.add_worksheet()
            for number, cells in enumerate(lines):
                sheet.write_row(number, 0, cells)
        return dr.Excel("t.xlsx"), options, spelling
    text = io.StringIO()
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows(lines)
    Path("t.csv").write_bytes(text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig"])))
    return dr.Csv("t.csv"), options | {"delimiter": delimiter}, spelling


def is_faithful(value, meant, typed):
    """With no contract, a cell is what was meant, or stays as it was typed."""
    if isinstance(value, float):
        return Decimal(repr(value)) == Decimal(meant)
    return value == meant or str(value) == typed


@pytest.mark.parametrize("seed", range(6))
def test_no_file_is_misread(seed):
    rng, accepted = random.Random(seed), 0
    for _ in range(30):
        rows = random_rows(rng)
        source, options, spelling = random_file(rng, rows)
        declared = checked(source.replace(**options), COLUMNS)
        assert declared.ok, str(declared)
        assert declared.checked().collect().to_pylist() == rows
        if (result := checked(source, COLUMNS)).ok:
            accepted += 1
            assert result.checked().collect().to_pylist() == rows
        if (result := checked(source)).ok:
            read = result.checked().collect()
            assert (read.column_names, read.num_rows) == (list(COLUMNS), len(rows))
            assert len(read["code"].unique()) == len({row["code"] for row in rows})
            for got, row in zip(read.to_pylist(), rows, strict=True):
                assert all(map(is_faithful, got.values(), row.values(), spelling.cells(row))), (got, row)
    assert accepted
