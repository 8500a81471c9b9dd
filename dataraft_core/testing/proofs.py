"""One proof for each capability, under its name, and those that every adapter must pass."""

import json
from datetime import timedelta

import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.api.run import check
from dataraft_core.definition.period import Daily, Monthly
from dataraft_core.definition.product import Product
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.frames import as_stream, as_table
from dataraft_core.errors import MissingSourceError
from dataraft_core.plan.adapter import Port
from dataraft_core.testing.trial import CONTRACT, DAY, PRODUCT, Trial, expect, expect_rows, sample

FIRST, SECOND, BOTH = sample(range(5)), sample(range(5, 8)), sample(range(8))
MANY_ROWS = 300_000


def definition(trial: Trial) -> None:
    port, claims, context = trial.port, trial.claims, trial.context()
    expect(claims.read or claims.write, "it claims neither read nor write. Give it capabilities = Capabilities(...)")
    before = sorted(trial.folder.rglob("*"))
    for problem in port.problems(context):
        raise AssertionError(problem)
    json.dumps(port.describe(), default=str)
    expect(sorted(trial.folder.rglob("*")) == before, "validate() or describe() made a file")
    for member in ("address", "addresses"):
        expect(port.has(member) or not hasattr(port.raw, member), f"{member} must be a method that takes the context")
    expect(port.places(context) == port.places(trial.context()), "its address differs from one run to the next")
    if claims.write:
        for problem in port.port_problems(context):
            raise AssertionError(problem)


def read(trial: Trial) -> None:
    product = Product(PRODUCT, trial.adapter, contract=CONTRACT)
    absent = check(product, business_date=DAY)
    expect(absent.status == "missing" or (absent.ok and not absent.rows), f"with no data, a run is {absent.status}")
    trial.put(FIRST)
    for when in ("when read", "when read again"):
        expect_rows(check(product, business_date=DAY).collect(), FIRST, when)


def write(trial: Trial) -> None:
    trial.publish(FIRST)
    trial.expect_held(FIRST, "after a write")
    trial.port.preflight(Delivery.of(SECOND), trial.context())
    trial.expect_held(FIRST, "after preflight(), which must change nothing")
    trial.send(SECOND.select(SECOND.column_names[::-1]), trial.context())
    held = trial.held()
    expect_rows(held.filter(pc.field("id") >= 5), SECOND, "after a write with the columns in another order")
    if trial.claims.replaces:
        expect_rows(held, SECOND, "after a second delivery, which should replace the first")
        trial.publish(sample([]))
        trial.expect_held(sample([]), "after an empty delivery")


def lazy(trial: Trial) -> None:
    trial.put(sample(range(MANY_ROWS)))
    data = trial.adapter.read(trial.context())
    expect(as_table(data) is None, "read() returns one table, not a stream of batches")
    sizes = [part.num_rows for part in (data.batches() if isinstance(data, Delivery) else as_stream(data)[1])]
    expect(sum(sizes) == MANY_ROWS, f"its batches have {sum(sizes)} rows instead of {MANY_ROWS}")
    expect(max(sizes) < MANY_ROWS, f"it gives all {MANY_ROWS} rows in one batch")


def committed(trial: Trial) -> None:
    expect(trial.port.can_confirm, "it has no committed(context)")
    expect(not _landed(trial, "first"), "committed() is true before any write")
    trial.send(FIRST, trial.context("first"))
    expect(_landed(trial, "first"), "committed() does not know of a write that another instance made")
    expect(not _landed(trial, "second"), "committed() is true for a run that has not written")
    trial.send_half([8, 9], trial.context("second"))
    expect(not _landed(trial, "second"), "committed() is true after a failed write")


def transactions(trial: Trial) -> None:
    committed(trial)
    trial.send(SECOND, trial.context("second"))
    expect(_landed(trial, "first") and _landed(trial, "second"), "committed() forgets a run once another has written")


def immutable(trial: Trial) -> None:
    expect(trial.port.has("release"), "it has no release(product_id, id=None)")
    expect(trial.port.has("releases"), "it has no releases(product_id, after=0), which release_sensor needs")
    expect(not trial.port.releases(), "releases() is not empty before the first write")
    try:
        trial.adapter.release(PRODUCT)
    except MissingSourceError:
        pass
    else:
        raise AssertionError("release() does not raise NoReleaseError before the first write")
    first = trial.publish(FIRST)
    old, new, provenance = first.release, trial.publish(SECOND).release, first.record.describe()
    if not old or not new or old.id == new.id:
        raise AssertionError("each write must return a new id as 'release'")
    expect(trial.anew().release(PRODUCT).id == new.id, "the current release is not the latest")
    for release in (old, trial.anew().release(PRODUCT, old.id)):
        expect_rows(release.collect(), FIRST, "in an earlier release")
        kept = {*provenance, "sequence"} <= release.provenance.keys()
        expect(kept and release.record.digest == first.digest, "a release does not keep context.provenance")
        expect((release.product, release.run_id) == (PRODUCT, first.run_id), "a release names another product or run")
    listed = [[release.id for release in trial.anew().releases(PRODUCT, after=after)] for after in (0, old.version)]
    expect(listed == [[old.id, new.id], [new.id]], "releases() must list those of a later version, oldest first")


def idempotent(trial: Trial) -> None:
    context = trial.context()
    for again in (context, context, trial.context()):
        trial.send(FIRST, again)
        trial.expect_held(FIRST, "after the same delivery was written again")


def partitions(trial: Trial) -> None:
    other = DAY + timedelta(days=1)
    kept = sample([20, 21], other)
    trial.publish(FIRST, period=Daily("day"))
    trial.publish(kept, other, period=Daily("day"))
    for rows in (SECOND, sample([])):
        trial.publish(rows, period=Daily("day"))
        for day, wanted, when in ((DAY, rows, "in a replaced partition"), (other, kept, "in another partition")):
            expect_rows(trial.held(day).filter(pc.field("day") == day), wanted, when)


def periods(trial: Trial) -> None:
    month, first = Monthly("day"), DAY.replace(day=1)
    following = month.after(first)
    kept = sample([20, 21], following)
    trial.publish(sample([30, 31], following - timedelta(days=1)), first, month)
    trial.publish(kept, following, month)
    trial.publish(SECOND, first, month)
    expect_rows(trial.held(first).filter(pc.field("day") < following), SECOND, "in a replaced month")
    expect_rows(trial.held(following).filter(pc.field("day") >= following), kept, "in the next month")


def appends(trial: Trial) -> None:
    for rows in (FIRST, SECOND, sample([])):
        trial.publish(rows)
    trial.expect_held(BOTH, "after deliveries that should add up")


def blocked_input(trial: Trial) -> None:
    trial.publish(FIRST)
    status = trial.publish(pa.concat_tables([SECOND, sample([-1])]), strict=False).status
    expect(status == "blocked", f"a run with bad rows is {status}")
    trial.expect_held(FIRST, "after a blocked run")


def failed_write(trial: Trial) -> None:
    trial.publish(FIRST)
    trial.send_half([8, 9], trial.context())
    trial.expect_held(FIRST, "after a write that failed half-way")
    trial.publish(SECOND)
    expect_rows(trial.held().filter(pc.field("id") >= 5), SECOND, "after the write that followed a failure")


def borrowed_connection(trial: Trial) -> None:
    def expect_open(after: str) -> None:
        expect(trial.is_open and trial.is_open(trial.adapter), f"the connection is closed after {after}")

    trial.put(FIRST)
    expect_open("a write")
    if trial.claims.read:
        check(Product(PRODUCT, trial.adapter), business_date=DAY).collect()
        expect_open("a read")
    if trial.claims.write:
        trial.send_half([8, 9], trial.context())
        expect_open("a failed write")


def _landed(trial: Trial, run_id: str) -> bool:
    return Port(trial.anew(), "primary", PRODUCT).committed(trial.context(run_id)) is not None
