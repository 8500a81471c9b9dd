"""A salt is in nothing that is shown or stored."""

import hashlib
from pathlib import Path

import pytest
from byte_search import files_with
from dagster_support import Location
from support import file, table

import dataraft_core as dr

SALT = "pepper-4711"
PROJECT = """
evidence: runs
products:
  people:
    source: in.csv
    transform: SELECT mail, sha256(mail || '${SALT}') AS own FROM input
    outputs:
      lake: lake
      partner: {csv: out.csv, view: "SELECT md5('${SALT}' || mail) AS token FROM input"}
"""


@pytest.fixture
def people(monkeypatch):
    monkeypatch.setenv("SALT", SALT)
    file("in.csv", "mail", "a@example.com")
    return dr.load_project(file("dataraft.yaml", PROJECT)).product("people")


def test_it_is_used_and_neither_shown_nor_stored(people):
    result = dr.run(people)
    assert hashlib.md5(f"{SALT}a@example.com".encode()).hexdigest() in Path("out.csv").read_text()
    shown = f"{dr.inspect(people)} {dr.inspect(result)} {result} {people!r} {people.outputs!r}"
    assert "md5('***' || mail)" in shown
    assert (SALT in shown, files_with(SALT)) == (False, [])


def test_dagster_does_not_have_it(people):
    location = Location("dataraft.yaml")
    run = location.run()
    specs = [(spec.metadata, spec.description) for spec in location.defs.resolve_all_asset_specs()]
    assert run.success and "md5('***' || mail)" in str(specs)
    assert SALT not in f"{specs} {run.all_events}"


@pytest.mark.parametrize(
    "view",
    [
        f"SELECT md5('{SALT}' || mail) FROM input",
        f"SELECT md5('{SALT}' || mail) AS token FROM input LIMIT 1",
        f"SELECT md5('{SALT}' || nothing) AS token FROM input",
        f"SELECT md5('{SALT}' || mail AS token FROM input",
        f"SELECT md5('{SALT} || mail) AS token FROM input",
        f"SELECT ('{SALT}' || mail)::INT AS token FROM input",
    ],
)
def test_no_refusal_shows_it(view):
    with pytest.raises(dr.DataRaftError) as raised:
        outputs = {"lake": "lake", "partner": dr.Output("out.csv", view=view)}
        dr.run(dr.Product("people", table(mail=["a"]), outputs=outputs))
    assert (SALT in str(raised.value), files_with(SALT)) == (False, [])


def test_a_pattern_for_columns_needs_no_name():
    port = dr.Output("out.csv", view="SELECT COLUMNS('^m') FROM input")
    dr.run(dr.Product("people", table(id=[1], mail=["a"]), outputs={"lake": "lake", "partner": port}))
    assert Path("out.csv").read_text().split() == ["mail", '"a"']
