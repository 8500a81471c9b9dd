"""The releases of other products from which a delivery was made."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from dataraft_core.definition.dates import file_name
from dataraft_core.definition.record import Record, ReleaseRecord
from dataraft_core.definition.slice import Gap, Slice

REFERENCE = "reference:"
IN_MEMORY = "@"
"""Before the digest of a product's run that made no release. The project may publish that product too."""
NOTHING = "none"
"""Stands for the release of which an incremental model has built no row yet."""
_PASSED_THROUGH = (
    *("product", "release", "run_id", "uri", "kind", "scope", "slices", "gaps", "lookup"),
    *("built_from", "digest", "delivery", "waivers", "amended"),
)


class Read(NamedTuple):
    """What a run read of one release. Periods are spelled as in the names of files, so they sort as text."""

    name: str
    """The input, as `<consumer>/<input>`."""
    table: str
    """The address of the release's table."""
    release: str
    """Its id, or that of its run if it was released together with its consumer, or an `IN_MEMORY` digest."""
    first: str | None = None
    last: str | None = None
    value: str | None = None
    """With `first` and `last`, what the run would have read had it been there. None stands for no bound."""
    is_lookup: bool = False
    amended: int = 0
    """The version of the last erasure that had taken rows out of the release by then."""

    @property
    def product(self) -> str:
        return self.table.rpartition("/")[2]


def all_inputs(product: str, record: Record) -> dict[str, Mapping[str, Any]]:
    """Return a run's inputs, and those of the products that fed it without a release, as `<consumer>/<input>`."""
    found: dict[str, Mapping[str, Any]] = {}
    for name, described in record.inputs.items():
        if not name.startswith(REFERENCE):
            found[f"{product}/{name}"] = described
            if not described.get("lookup"):
                found |= {inner["input"]: inner for inner in described.get("through", ())}
    return found


def passed_through(product: str, record: Record) -> list[dict[str, Any]]:
    """Return what the consumer of a run that makes no release must record of it."""
    found = []
    for name, described in all_inputs(product, record).items():
        kept = {key: described[key] for key in _PASSED_THROUGH if described.get(key) is not None}
        if kept.keys() & {"uri", "built_from", "digest", "waivers"}:
            found.append({"input": name, **kept})
    if record.waivers:
        found.append({"input": f"{product}/", "product": product, "waivers": list(record.waivers)})
    return found


def gaps_of(product: str, record: Record) -> list[Gap]:
    """Return the expected slices that a run's partial inputs lacked."""
    inputs = all_inputs(product, record).values()
    return [Gap(described["product"], *Slice.of(gap)) for described in inputs for gap in described.get("gaps", ())]


def waivers_of(product: str, record: Record) -> list[dict[str, Any]]:
    """Return a run's waivers, and those of products that fed it without a release, each with its delivery."""
    run = {"business_date": record.business_date and record.business_date.isoformat()}
    if record.partition:
        run["partition"] = record.partition
    owners = [{"product": product, "waivers": record.waivers}, *all_inputs(product, record).values()]
    return [{"product": owner["product"], **run, **waiver} for owner in owners for waiver in owner.get("waivers", ())]


def reads_of(product: str, record: ReleaseRecord) -> Iterator[Read]:
    """Yield what a run read of other products' releases, also through dbt."""
    for name, described in all_inputs(product, record).items():
        release, is_lookup = described.get("release") or described.get("run_id"), bool(described.get("lookup"))
        if release and described.get("uri"):
            yield Read(
                name, described["uri"], release, *_scope(described, record), is_lookup, described.get("amended", 0)
            )
        elif "delivery" in described:
            table = f"{record.uri.rpartition('/')[0]}/{described['product']}"
            yield Read(name, table, IN_MEMORY + described["delivery"], *_scope(described, record), is_lookup)
        for bound in described.get("built_from", ()):
            if bound.get("release") and bound.get("uri"):
                first, last = bound.get("kept", (None, None))
                last = min(filter(None, (last, _end_of_own_period(record))), default=None)
                yield Read(
                    name,
                    bound["uri"],
                    bound["release"],
                    first,
                    last,
                    None,
                    is_lookup or "lookup" in bound,
                    bound.get("amended", 0),
                )


def _scope(described: Mapping[str, Any], record: Record) -> tuple[str | None, str | None, str | None]:
    if "scope" in described:
        first, last, value = described["scope"]
        return first, last, value
    slices = [Slice.of(part) for part in (*described.get("slices", ()), *described.get("gaps", ()))]
    days = [part.period for part in slices if part.period]
    if not slices and record.period and record.business_date:
        # Formats 1 and 2 name no slices.
        names = described.get("partitions") if described.get("kind") == "release" else [record.business_date]
        days = [Slice.of([name, None]).period or record.business_date for name in names or ()]
    value = record.partition if slices and all(part.value == record.partition for part in slices) else None
    return (file_name(min(days)), file_name(max(days)), value) if days else (None, None, value)


def _end_of_own_period(record: Record) -> str | None:
    """A model has all dates, but those after a consumer's own are taken to have no bearing on it."""
    if record.period and record.business_date:
        return f"{record.period.days(record.business_date)[1]}T24"
    return None
