"""A column has one notation, which is settled over the whole delivery."""

import uuid
from datetime import date, time, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest
from support import checked, failures, file, table

import dataraft_core as dr

MONEY = {"k": "int64", "v": "decimal(12,2)"}


def column_of(*cells, mark=";"):
    return file("t.csv", f"k{mark}v", *(f'{number}{mark}"{cell}"' for number, cell in enumerate(cells)))


def values(source, columns=None, name="v"):
    result = checked(source, columns)
    result.raise_for_status()
    return result.checked().collect()[name].to_pylist()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["12.340", "1.200", "7", "1.234.567"], ["12340", "1200", "7", "1234567"]),
        (["1.250,00-", "3,5"], ["-1250", "3.5"]),
        (["(45.10)", "$1,036.47", "-$2"], ["-45.10", "1036.47", "-2"]),
        (["1 234,50 €", "11'373,9"], ["1234.50", "11373.9"]),
    ],
)
def test_one_cell_settles_the_others_in_any_piece(cells, expected, small_pieces):
    assert values(column_of(*cells), MONEY) == [Decimal(text) for text in expected]


@pytest.mark.parametrize("cells", [["12.340"], ["5%"], ["$1", "€2"], ["1,5", "2.5"]])
def test_what_has_no_one_meaning_is_refused(cells):
    assert "type:v" in failures(checked(column_of(*cells), MONEY))


@pytest.mark.parametrize("cells", [["250.1", "250.10"], ["2,10", "3,5"]])
def test_codes_stay_text_with_no_contract(cells):
    assert values(column_of(*cells, mark=",")) == cells


def test_a_date_format_is_obeyed_to_the_digit():
    source = dr.Csv(column_of("202611", "20261101"), date_format="%Y%m%d")
    assert failures(checked(source, {"k": "int64", "v": "date"})) == {"type:v": 1}


def test_options_by_column():
    source = dr.Csv(
        file("t.csv", "a;b;c;d", "1.200;1.200;03/04/2026;03/04/2026"),
        decimal={"a": ",", "b": "."},
        date_format={"c": "%d/%m/%Y", "d": "%m/%d/%Y"},
    )
    read = checked(source, {"a": "float64", "b": "float64", "c": "date", "d": "date"}).checked().collect()
    assert read.to_pylist() == [{"a": 1200, "b": 1.2, "c": date(2026, 4, 3), "d": date(2026, 3, 4)}]


@pytest.mark.parametrize("columns", [{"v": "string"}, None])
@pytest.mark.parametrize(
    ("array", "text"),
    [
        (pa.array([time(13, 5)]), "13:05:00"),
        (pa.array([timedelta(hours=36)]), "36:00:00"),
        (pa.array([uuid.UUID(int=1).bytes], pa.uuid()), str(uuid.UUID(int=1))),
    ],
)
def test_other_types_become_their_usual_text(array, text, columns, lake):
    dr.publish(dr.Product("p", table(v=array), contract=columns and dr.Contract(columns)), lake)
    assert lake.release("p").collect()["v"].to_pylist() == [text]


def test_files_with_other_delimiters_do_not_settle_each_other():
    file("in/a.csv", "k;v", "1;1,5"), file("in/b.csv", "k,v", "2,1.250")
    assert failures(checked(dr.Csv("in"), MONEY)) == {"type:v": 1}


def test_an_interval_from_sql_is_text_and_nanoseconds_are_named():
    product = dr.Product("p", table(k=[1]), transform="SELECT INTERVAL 36 HOUR AS v")
    assert dr.check(product).checked().collect()["v"].to_pylist() == ["36:00:00"]
    assert "microsecond" in str(checked(table(v=pa.array([1], pa.timestamp("ns"))), {"v": "timestamp"}))
