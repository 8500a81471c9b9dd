"""A CSV port writes nothing that a partner's spreadsheet would run, unless it is told to."""

import csv
from pathlib import Path

import pyarrow as pa
import pytest
from support import table

import dataraft_core as dr

FORMULAS = ['=HYPERLINK("http://127.0.0.1/?"&A1)', "+SUM(A1)", "-2+3+cmd|' /C calc'!A0", "@SUM(A1)", " =1+1", "\t=A1"]
HARMLESS = [
    "-5",
    "-1.5e-3",
    "+49 30 1234-567",
    "+1 (555) 010-0100 x12",
    "-",
    "-00:30:00",
    "+01:00",
    "a=b",
    "a@example.com",
    "-12,5 %",
    "",
]


def written(rows, **options):
    dr.run(dr.Product("p", rows, outputs=dr.Csv("out.csv", **options)))
    with Path("out.csv").open(newline="") as lines:
        return [row[0] for row in csv.reader(lines)]


@pytest.mark.parametrize("text", FORMULAS)
def test_a_formula_is_refused_before_any_port_is_written(text):
    product = dr.Product("p", table(note=["a", text]), outputs={"lake": "lake", "partner": "out.csv"})
    with pytest.raises(dr.DataRaftError, match='note has text .* formulas="escape"') as raised:
        dr.run(product)
    assert text not in str(raised.value)
    assert (dr.Lake("lake").releases("p"), Path("out.csv").exists()) == ([], False)


@pytest.mark.parametrize("rows", [pa.table({"=A1": [1]}), table(note=pa.array(["=A1"] * 2000).dictionary_encode())])
def test_also_in_the_header_or_a_dictionary(rows):
    with pytest.raises(dr.DataRaftError, match="formula"):
        written(rows)


def test_numbers_and_telephone_numbers_are_no_formulas():
    assert written(table(note=HARMLESS, n=[-1] * len(HARMLESS)))[1:] == HARMLESS


def test_formulas_are_escaped_or_kept_on_request():
    rows = pa.table({"=name": FORMULAS + HARMLESS})
    assert written(rows, formulas="keep") == ["=name", *FORMULAS, *HARMLESS]
    assert written(rows, formulas="escape") == ["'=name", *(f"'{text}" for text in FORMULAS), *HARMLESS]


def test_a_view_that_leaves_the_formula_out_is_enough():
    port = dr.Output("out.csv", view="SELECT id FROM input")
    assert dr.run(dr.Product("p", table(id=[1], note=["=A1"]), outputs={"lake": "lake", "partner": port})).ok
