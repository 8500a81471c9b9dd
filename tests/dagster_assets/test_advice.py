"""A failed step says first what to do next."""

import json
import urllib.error

import dagster as dg
from dagster_support import Location, failure, metadata
from support import Recorder, file, table

import dataraft_core as dr


def test_a_blocked_run_gives_the_config_of_its_waiver_and_names_the_release_that_stands():
    location = Location([dr.Product("p", file("in.csv", "kg", "1"), rules={"light": "kg < 50"})])
    location.run()
    release = dr.Lake("lake").release("p")
    *_, waiver, stands = failure(
        location.run(config={"p": {"data": file("piano.csv", "kg", "70")}})
    ).description.splitlines()
    assert stands.startswith(f"Release {release.id} stands")

    config = json.loads(waiver[waiver.index("{") :])["ops"]["p"]["config"]
    assert "in place of WHO" in failure(location.run(config={"p": config})).description
    config["waiver"] |= {"by": "team:ops", "reason": "A piano"}
    assert location.run(config={"p": config}).success
    assert dr.Lake("lake").release("p").collect() == table(kg=[70])


def test_no_waiver_is_offered_where_none_could_help():
    product = dr.Product("p", table(kg=["heavy"]), contract=dr.Contract({"kg": "int64"}))
    assert "run config" not in failure(Location([product]).run()).description


def test_a_failed_port_says_what_to_press_after_the_cause_and_names_an_http_status():
    class Busy:
        def write(self, delivery, context):
            raise urllib.error.HTTPError("http://127.0.0.1/?token=secret", 429, "secret", {}, None)

    text = failure(
        Location([dr.Product("p", table(kg=[1]), outputs={"lake": "lake", "api": Busy()})]).run()
    ).description
    cause, remedy = text.splitlines()
    assert ("HTTP status 429" in cause, remedy.startswith("After the repair, re-execute from failure")) == (True, True)
    assert "secret" not in text


def test_a_port_that_the_step_did_not_write_says_so():
    location = Location([dr.Product("p", table(kg=[1]), outputs={"lake": "lake", "feed": Recorder()})])
    assert "already_written" not in metadata(location.run(), "p_feed")
    assert "already_written" in metadata(location.run(selection=dg.AssetSelection.assets("p_feed")), "p_feed")


def test_a_reference_is_named_by_its_product():
    depots = dr.Product("depots", table(id=[1]))
    product = dr.Product("p", table(depot=[2]), rules={"known": dr.Reference("depot", depots, on="id")})
    text = failure(Location([product]).run()).description
    assert "depots" in text
    assert dr.Lake("lake").release("depots").id not in text
