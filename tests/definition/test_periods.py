"""Periods tile time with no gap and no overlap, whatever clocks and calendars do."""

import functools
import pickle
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import holidays
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import dataraft_core as dr
from dataraft_core.definition.dated_path import DatedPath
from dataraft_core.definition.period import period_of
from dataraft_core.definition.slice import Slice

KINDS = st.sampled_from(
    [
        *(dr.Hourly, dr.Daily, dr.Weekly, dr.Monthly, dr.Quarterly, dr.Yearly),
        functools.partial(dr.Weekly, starts_on="sunday"),
        functools.partial(dr.Yearly, starts_in=4),
    ]
)
ZONES = ["UTC", "America/New_York", "Europe/Berlin", "America/Sao_Paulo", "America/Havana", "Australia/Lord_Howe"]
EDGES = ["2024-02-29", "2023-02-28", "2100-02-28", "2026-12-31", "2026-03-08", "2026-03-29", "2026-10-25", "2026-11-01"]
EDGES += ["2018-11-04", "2018-02-18", "2026-04-05", "2026-10-04", "2020-12-31"]
MOMENTS = st.builds(
    lambda edge, minutes: datetime.fromisoformat(edge).replace(tzinfo=UTC) + timedelta(minutes=minutes),
    st.sampled_from(EDGES),
    st.integers(-2000, 3000),
)
PERIODS = st.builds(lambda kind, zone: kind("at", timezone=zone), KINDS, st.sampled_from(ZONES))


@given(PERIODS, MOMENTS)
@example(dr.Daily("at", timezone="America/Sao_Paulo"), datetime(2018, 11, 4, 3, tzinfo=UTC))
def test_each_instant_lies_in_one_period_and_the_next_begins_where_it_ends(period, moment):
    start = period.at(moment)
    begins, ends = period.instants(start)
    assert begins <= moment < ends
    assert period.instants(period.after(start))[0] == ends
    assert period.before(period.after(start)) == start
    assert period.at(begins) == start
    assert period.at(ends - timedelta(microseconds=1)) == start


@given(PERIODS, MOMENTS)
def test_a_period_is_read_back_from_its_label_its_path_and_its_description(period, moment):
    start = period.at(moment)
    assert period.named(period.label(start)) == start
    path = DatedPath("in/{business_date}.csv", period)
    assert path.slice_of(path.on(Slice(start))) == Slice(start)
    assert period_of(period.describe()) == period


@given(PERIODS, PERIODS, MOMENTS)
def test_the_periods_that_overlap_another_cover_all_of_it(fine, coarse, moment):
    coarse = coarse.replace(timezone=fine.timezone)
    start = coarse.at(moment)
    first, last = fine.overlapping(coarse, start)
    begins, ends = coarse.instants(start)
    assert fine.instants(first)[0] <= begins < fine.instants(first)[1]
    assert fine.instants(last)[0] < ends <= fine.instants(last)[1]


@pytest.mark.parametrize(("day", "hours"), [("2026-03-08", 23), ("2026-11-01", 25), ("2026-05-04", 24)])
def test_a_day_on_which_the_clock_changes_has_its_own_number_of_hours(day, hours):
    period = dr.Hourly("at", timezone="America/New_York")
    assert len(list(period.each(*period.span(day)))) == hours


@given(MOMENTS, st.sampled_from(ZONES), st.integers(0, 25))
def test_working_days_are_counted_as_numpy_counts_them(moment, zone, count):
    import numpy as np

    closed = list(holidays.US(years=[moment.year, moment.year + 1]))
    period = dr.Monthly("day", timezone=zone, calendar=dr.Calendar(country="US"))
    start = period.at(moment)
    deadline = dr.SLA("18:00", zone, working_days_after=count).deadline(start, period).astimezone(ZoneInfo(zone))
    due = np.busday_offset(period.days(start)[1], count, "backward" if count else "forward", holidays=closed)
    assert deadline.date() == due.item()
    assert deadline.hour == 18


@pytest.mark.parametrize(
    ("kind", "value", "start"),
    [
        (dr.Monthly, "2024-02", date(2024, 2, 1)),
        (dr.Monthly, date(2024, 2, 1), date(2024, 2, 1)),
        (dr.Weekly, "2020-W53", date(2020, 12, 28)),
        (dr.Hourly, "2026-05-04T15:00+02:00", datetime(2026, 5, 4, 13, tzinfo=UTC)),
        (dr.Hourly, "2026-05-04-13:00", datetime(2026, 5, 4, 13, tzinfo=UTC)),
        (dr.Hourly, datetime(2026, 5, 4), datetime(2026, 5, 4, tzinfo=UTC)),
    ],
)
def test_a_period_is_named_by_its_start(kind, value, start):
    assert kind("at").named(value) == start


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (dr.Monthly, "2026-05-17"),
        (dr.Monthly, "2026-13"),
        (dr.Monthly, "2026-W23"),
        (dr.Weekly, "2026-05-05"),
        (dr.Weekly, "2026-06"),
        (dr.Daily, "2026-05"),
        (dr.Daily, "2026-W19"),
        (dr.Daily, "2026-05-04T13:00Z"),
        (dr.Hourly, "2026-05-04"),
        (dr.Hourly, "2026-05-04T13:30Z"),
    ],
)
def test_what_is_not_exactly_one_period_is_refused(kind, value):
    with pytest.raises(dr.DefinitionError, match="Write it like"):
        kind("at").named(value)


def test_bounds_have_the_type_of_the_column():
    period, may = dr.Monthly("at", timezone="Europe/Berlin"), date(2026, 5, 1)
    assert period.bounds(may, pa.date32()) == (may, date(2026, 6, 1))
    assert period.bounds(may, pa.timestamp("us"))[0] == datetime(2026, 5, 1)
    assert period.bounds(may, pa.timestamp("us", "UTC"))[0] == datetime(2026, 4, 30, 22, tzinfo=UTC)


class EveryThirteenth:
    def __contains__(self, day):
        return day.day == 13


@pytest.mark.parametrize(
    ("calendar", "closed"),
    [
        (dr.Calendar(holidays=holidays.US()), date(2026, 7, 3)),
        (dr.Calendar(holidays=["2026-07-03"]), date(2026, 7, 3)),
        (dr.Calendar(holidays=EveryThirteenth()), date(2026, 7, 13)),
        (dr.Calendar(country="DE", subdivision="BY"), date(2026, 1, 6)),
        (dr.Calendar(market="NYSE"), date(2026, 4, 3)),
        (dr.Calendar(["sun", "mon", "tue", "wed", "thu"]), date(2026, 7, 3)),
    ],
)
def test_a_calendar_closes_its_days_wherever_it_is_stored(calendar, closed):
    period = dr.Daily("day", start="2026-01-01", calendar=calendar)
    for copy in (period, period_of(period.describe()), pickle.loads(pickle.dumps(period))):
        assert not copy.expects(closed)
        assert copy.expects(date(2026, 7, 7))


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda: dr.Calendar(country="Atlantis"), "Atlantis"),
        (lambda: dr.Calendar(holidays="2026-01-01"), "any container"),
        (lambda: dr.Calendar(weekdays=[]), "weekdays"),
        (lambda: dr.Monthly("day", start="2026-05", end="2026-04"), "after end"),
        (lambda: dr.SLA(), "needs available_by"),
        (lambda: dr.SLA("08:00", within="2h"), "takes no available_by"),
        (lambda: dr.SLA(within=2), "not a duration"),
        (lambda: dr.SLA("08:00", days_after=1, working_days_after=1), "not both"),
        (lambda: dr.Product("p", contract=dr.Contract({"d": "date"}), partition_by=dr.Hourly("d")), "timestamp column"),
        (
            lambda: dr.Product(
                "p", contract=dr.Contract({"d": "timestamp"}), partition_by=dr.Hourly("d", timezone="Europe/Berlin")
            ),
            "timestamptz column",
        ),
        (
            lambda: dr.Product(
                "p", partition_by=dr.Monthly("d"), outputs=dr.Output("lake", dr.SLA("08:00", weekdays=["mon"]))
            ),
            "due once",
        ),
    ],
)
def test_a_mistake_is_refused(define, message):
    with pytest.raises(dr.DefinitionError, match=message):
        define()


@pytest.mark.parametrize(
    ("sla", "day", "deadline"),
    [
        (dr.SLA("08:00", working_days_after=1), "2026-05-08", "2026-05-11T08:00Z"),
        (dr.SLA("08:00", days_after=2), "2024-02", "2024-03-02T08:00Z"),
        (dr.SLA("08:00", days_after=1), "2026-W19", "2026-05-11T08:00Z"),
        (dr.SLA("18:00", working_days_after=3, calendar=dr.Calendar(country="US")), "2026-06", "2026-07-06T18:00Z"),
        (dr.SLA(within="20 minutes"), "2026-05-04T13:00Z", "2026-05-04T14:20Z"),
        (dr.SLA(within=timedelta(hours=2), timezone="Europe/Berlin"), "2026-10-25", "2026-10-26T01:00Z"),
    ],
)
def test_deadlines_count_from_the_end_of_the_period(sla, day, deadline):
    assert dr.check_sla(sla, day).deadline == datetime.fromisoformat(deadline)


@pytest.mark.parametrize("country", ["SA", "CN", "IL", "DE", "NP"])
def test_a_country_has_its_own_weekend_and_its_worked_weekend_days(country):
    calendar, known = dr.Calendar(country=country), holidays.country_holidays(country)
    year = [date(2025, 1, 1) + timedelta(number) for number in range(365)]
    worked = list(map(known.is_working_day, year))
    assert list(map(calendar.is_open, year)) == worked
    assert list(map(dr.Calendar(**calendar.describe(range(2025, 2026))).is_open, year)) == worked


def test_weekdays_that_are_given_win_over_a_countrys():
    friday, sunday = date(2025, 9, 26), date(2025, 9, 28)
    assert [dr.Calendar(country="SA").is_open(day) for day in (friday, sunday)] == [False, True]
    assert [dr.Calendar(range(5), country="SA").is_open(day) for day in (friday, sunday)] == [True, False]
    assert dr.Calendar(country="CN").is_open(sunday)
