"""Files whose columns have fixed widths."""

import random

import pandas as pd
import pytest
from support import file

import dataraft_core as dr

CONTRACT = dr.Contract({"account": "string", "name": dr.Column("string", required=False), "cents": "int64"})


def read(*lines, **options):
    source = dr.FixedWidth(file("bank.txt", *lines, newline="\r\n"), widths=[8, 6, 5], **options)
    return dr.check(dr.Product("p", source, contract=CONTRACT))


@pytest.mark.parametrize("seed", range(3))
def test_it_reads_what_pandas_reads(seed):
    chance = random.Random(seed)
    names = ["Zoë", 'a,"b', "O K", "Müller"]
    lines = [f"{chance.randrange(10**6):08}{chance.choice(names):6}{chance.randint(-999, 9999):5}" for _ in range(50)]
    rows = read("The bank's export of May 2026", "", "ACCOUNT NAME  CENTS", *lines).collect()
    theirs = pd.read_fwf("bank.txt", widths=[8, 6, 5], skiprows=3, names=rows.column_names, dtype={"account": str})
    assert rows.to_pylist() == theirs.to_dict("records")


def test_no_header_a_footer_and_an_empty_cell():
    result = read("00000001         12", "", "00000002Bo        5", "END 17", header=False, footer=1)
    assert [tuple(row.values()) for row in result.collect().to_pylist()] == [
        ("00000001", None, 12),
        ("00000002", "Bo", 5),
    ]


@pytest.mark.parametrize("line", ["00000002Bo        57", "00000002Bo", "00000002Bo       5"])
def test_a_line_that_is_too_long_or_cut_short_blocks(line):
    result = read("00000001Ana      12", line, header=False)
    assert "line 2 does not have the 19 characters" in str(result.failure)


def test_it_is_no_port():
    with pytest.raises(dr.DefinitionError, match="can only be read"):
        dr.run(dr.Product("p", [{"a": 1}], outputs=dr.FixedWidth("a.txt", widths=[1])))
