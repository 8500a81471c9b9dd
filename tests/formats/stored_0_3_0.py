"""The definitions under which version 0.3.0 wrote `release_0_3_0.tar.xz`. The archive is never written again."""

from pathlib import Path

import dlt
from bundle_support import close
from change_support import CHANGES

import dataraft_core as dr

ARCHIVE = Path(__file__).with_name("release_0_3_0.tar.xz")
QUARANTINED, DELETED, SENDERS_NOTE = "Quarantined Quimby", "Deleted Delacroix", "Sent from the laptop of Noteworthy"
"""Values that 0.3.0 left in the files of `people`, `members` and `readings`."""


class Register:
    """A catalog that notes each run in a file. It is down until its folder exists."""

    def publish(self, record):
        with Path("register/runs.txt").open("a") as notes:
            notes.write(f"{record['run_id']}\n")


def parcels():
    """4 May was corrected, rolled back and reported. 5 May was waived, and lacks its file. 6 May is blocked."""
    warehouse = dlt.destinations.duckdb("warehouse.duckdb")
    return dr.Product(
        "parcels",
        "inbox/parcels_{business_date}.csv",
        contract=dr.Contract({"day": "date", "id": "int64", "kg": "int64"}, key="id", version="1"),
        rules={"light": "kg < 50", "usual": dr.History()},
        partition_by=dr.Daily("day"),
        outputs={
            "lake": dr.Output("lake", sla=dr.SLA("08:00")),
            "duck": dr.Database("duckdb:///store.duckdb", table="parcels"),
            "dlt": dr.Dlt(warehouse, dataset="raw", table="parcels"),
            "file": "parcels/{business_date}.csv",
        },
        catalogs=Register(),
    )


def people():
    """A name was quarantined, and is in the dictionaries of the lake's file and of the partner's."""
    rules = {"adult": dr.Rule("age >= 18", "quarantine", threshold=0.1)}
    outputs = {"lake": "lake", "partner": "partner/people.parquet", "r": dr.Rds("people_for_r")}
    return dr.Product("people", "inbox/people.parquet", rules=rules, outputs=outputs)


def readings():
    """The sender's file was published as it came, with a note and a false maximum in its footer."""
    return dr.Product("readings", "inbox/readings.parquet", outputs="lake")


def members():
    """Of 5,000 members, one was deleted. A later run, which changed the name of `m0000`, has not reached the file."""
    contract = dr.Contract({"id": "string", "at": "int64", "name": "string"}, key="id")
    outputs = {"lake": "lake", "copy": dr.Database("sqlite:///store.db", table="members"), "file": "members/all.csv"}
    return dr.Product("members", contract=contract, changes=CHANGES, outputs=outputs)


def closing():
    """Its second release, which adds up to 9, has not reached the file of the lines."""
    orders, lines = (dr.Database("sqlite:///store.db", table=name) for name in ("orders", "lines"))
    return close(orders_to={"db": orders}, lines_to={"db": lines, "file": "lines/all.csv"})


def journal():
    """It has no lake. Its second delivery, of the id 2, has not reached the file."""
    outputs = {"db": dr.Database("sqlite:///store.db", table="journal", mode="append"), "file": "journal/last.csv"}
    return dr.Product("journal", contract=dr.Contract({"id": "int64"}), outputs=outputs)


def analytics():
    return dr.DbtProject("analytics", database="analytics.duckdb")
