import fnmatch
from datetime import date
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import file, table

import dataraft_core as dr
from dataraft_core.definition.dated_path import DatedPath
from dataraft_core.definition.slice import Slice

TEMPLATES = [
    "in/{business_date}.csv",
    "in/a_{business_date:%Y%m%d}.csv",
    "in/{business_date:%Y}/{business_date:%d.%m.%Y}.csv",
    "in/{business_date:%y%j}.csv",
    "in (new)/{business_date:%Y/%m/%d}/part.csv",
]


@given(st.sampled_from(TEMPLATES), st.dates(date(1970, 1, 1), date(2068, 12, 31)))
def test_a_path_gives_its_date_back(template, day):
    path = DatedPath(template)
    assert path.slice_of(path.on(Slice(day))) == Slice(day)
    assert fnmatch.fnmatchcase(path.on(Slice(day)), path.pattern())


@pytest.mark.parametrize("name", ["in/2025/04.05.2026.csv", "in/2026/30.02.2026.csv", "other.csv"])
def test_digits_that_are_no_date_give_none(name):
    assert DatedPath(TEMPLATES[2]).slice_of(name) is None


def test_a_format_is_filled_in_for_sources_and_ports():
    product = dr.Product("p", "in/{business_date:%Y%m}.csv", outputs="out/{business_date:%Y%m%d}.csv")
    file("in/202605.csv", "kg", "1")
    for day in ("2026-05-04", "2026-05-05"):
        dr.run(product, business_date=day)
    assert sorted(path.name for path in Path("out").iterdir()) == ["20260504.csv", "20260505.csv"]


def test_a_port_whose_dates_would_share_a_file_is_refused():
    with pytest.raises(dr.DefinitionError, match="one date would replace another"):
        dr.validate(dr.Product("p", table(kg=[1]), outputs="out/{business_date:%Y%m}.csv"))


@pytest.mark.parametrize("form", ["%b", "YYYYMMDD", "", "%Y%"])
@pytest.mark.parametrize("kind", [dr.Csv, dr.Parquet, dr.JsonLines, dr.Excel])
def test_an_unknown_format_is_refused(kind, form):
    with pytest.raises(dr.DefinitionError, match="is made of %Y"):
        kind(f"in/{{business_date:{form}}}")


@pytest.mark.parametrize(
    "target",
    [
        "lake/{business_date}",
        "out/{ business_date }.csv",
        dr.Database("sqlite:///{business_date:%Y%m%d}.db", table="p"),
        dr.Database("sqlite:///w.db", table="p_{business_date}"),
    ],
    ids=str,
)
def test_a_date_that_nothing_would_fill_in_is_refused(target):
    with pytest.raises(dr.DefinitionError, match="would take the date in its address as text"):
        dr.validate(dr.Product("p", outputs=target))


@given(
    st.sampled_from(
        [
            "in/{shop}/{business_date}.csv",
            "in/tx_{shop}_{business_date:%Y%m%d}.csv",
            "{business_date}/{shop}/{shop}.csv",
        ]
    ),
    st.text("ab_-'. ()+$^é1", min_size=1, max_size=8).filter(lambda name: not dr.Each("shop").problem_of(name)),
    st.dates(date(2000, 1, 1), date(2068, 12, 31)),
)
def test_a_path_gives_its_value_back(template, value, day):
    path = DatedPath(template, column="shop")
    assert path.slice_of(path.on(Slice(day, value))) == (day, value)
    assert fnmatch.fnmatchcase(path.on(Slice(day, value)), path.pattern())


def test_a_value_is_quoted_in_a_web_address():
    path = DatedPath("https://host/{shop}.csv", column="shop")
    assert path.on(Slice(value="a b#&%")) == "https://host/a%20b%23%26%25.csv"


@pytest.mark.parametrize(
    ("period", "form", "day", "spelled"),
    [
        (dr.Quarterly("at"), "%Y-Q%q", "2026-Q3", "2026-Q3"),
        (dr.Yearly("at", starts_in=4), "%Y", "2026-04-01", "2026"),
        (dr.Weekly("at", starts_on="sunday"), "%G-W%V", "2026-05-03", "2026-W18"),
        (dr.Hourly("at", timezone="Asia/Kolkata"), "%Y%m%d%H", "2026-05-04T10:00+05:30", "2026050410"),
        (dr.Hourly("at", timezone="Europe/Berlin"), "%Y%m%d%H%z", "2026-10-25T01:00Z", "2026102502+0100"),
    ],
)
def test_each_kind_of_period_is_spelled_as_its_senders_do(period, form, day, spelled):
    path, part = DatedPath(f"{{business_date:{form}}}.csv", period), Slice(period.named(day))
    assert (path.on(part), path.slice_of(f"{spelled}.csv"), path.lacks) == (f"{spelled}.csv", part, None)
