import pytest

import dataraft_core as dr

MORNING = dr.SLA("06:30", timezone="America/New_York")


@pytest.mark.parametrize(
    ("delivered_at", "at", "status"),
    [
        (None, "2027-01-12T11:29:59Z", "pending"),
        (None, "2027-01-12T11:30:00Z", "missing"),
        ("2027-01-12T11:30:00Z", None, "met"),
        ("2027-01-12T11:30:01Z", None, "late"),
        ("2027-01-12T13:00:00Z", "2027-01-12T12:00:00Z", "missing"),
    ],
)
def test_standing(delivered_at, at, status):
    assert dr.check_sla(MORNING, "2027-01-12", delivered_at, at).status == status


@pytest.mark.parametrize(
    ("clock", "day", "deadline"),
    [("02:30", "2027-03-14", "2027-03-14T07:00:00+00:00"), ("01:30", "2027-11-07", "2027-11-07T05:30:00+00:00")],
)
def test_the_deadline_is_the_first_instant_at_which_the_clock_has_reached_it(clock, day, deadline):
    assert dr.check_sla(dr.SLA(clock, timezone="America/New_York"), day).deadline.isoformat() == deadline


def test_days_after_and_weekdays():
    sla = dr.SLA("08:00", days_after=1, weekdays=["mon", "Friday"])
    assert dr.check_sla(sla, "2027-01-08").deadline.isoformat() == "2027-01-09T08:00:00+00:00"
    assert dr.check_sla(sla, "2027-01-09", at="2028-01-01T00:00Z").status == "not_due"


def test_an_instant_needs_a_zone():
    with pytest.raises(dr.DefinitionError, match="time zone"):
        dr.check_sla(MORNING, "2027-01-12", "2027-01-12T06:00")
