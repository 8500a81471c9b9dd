"""The commands that look at a lake. Given `--lake`, they need no project file."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from itertools import groupby
from typing import TYPE_CHECKING, Annotated, Any

from rich.filesize import decimal as file_size
from rich.text import Text
from typer import Argument, Option

import dataraft_core as dr
from dataraft_core.cli.codes import Exit
from dataraft_core.cli.console import Shell, shell_for
from dataraft_core.cli.finding import (
    as_lake,
    home_of,
    lake_of_bundle,
    lakes_of,
    release_before,
    release_named,
    tables_of,
)
from dataraft_core.cli.options import AnyProductId, File, Json, LakePath, Layer, ProductId
from dataraft_core.cli.progress import working
from dataraft_core.display.text import SHOWN_ROWS, cell, clock, counted, status_text, waiver_line
from dataraft_core.errors import DefinitionError, NoReleaseError, choices

if TYPE_CHECKING:
    from dataraft_core.definition.record import Record

_RELEASE = "A release id or version number. By default,"


def releases(
    product: ProductId = None,
    last: Annotated[int, Option(min=0, metavar="N", help="List only the newest N. 0 lists all.")] = 20,
    lake: LakePath = None,
    layer: Layer = "products",
    file: File = None,
    as_json: Json = False,
) -> None:
    """List the releases of a product or a bundle, oldest first."""
    with shell_for(file, as_json) as shell:
        if shell.has_project and not lake and isinstance(subject := shell.subject(product), dr.Bundle):
            _bundle_releases(shell, subject.id, last)
            return
        home, id = home_of(shell, product, lake, layer)
        kept = home.releases(id) or [home.release(id)]
        shown = kept[-last:]
        rows = [_release_row(release) for release in shown]
        shell.table(["release", "published", "date", "rows", "validation", "remarks"], rows, right=["rows"])
        _say_if_cut(shell, len(shown), len(kept))
        waivers, listed = kept[-1].waivers, [waiver["digest"] for each in shown for waiver in each.record.waivers]
        shell.show(*(waiver_line(each) for each in waivers if each["digest"] not in listed))
        shell.answer(
            {"product": id, "total": len(kept), "releases": list(map(_release_record, shown)), "waivers": waivers}
        )


def dissolve(
    bundle: Annotated[str, Argument(metavar="BUNDLE", help="The bundle's id.")],
    lake: LakePath = None,
    layer: Layer = "products",
    file: File = None,
    as_json: Json = False,
) -> None:
    """End a bundle. Its members keep their releases, and can be published alone again."""
    with shell_for(file, as_json) as shell:
        homes = [home for home in lakes_of(shell, lake, layer) if home.bundle_releases(bundle)]
        if not homes:
            raise NoReleaseError(f"No lake here has a bundle {bundle!r}.")
        members = list(homes[0].bundle(bundle))
        homes[0].dissolve(bundle)
        shell.answer({"bundle": bundle, "members": members})
        shell.show(f"{bundle} is dissolved. These can be published alone again: {choices(members)}.")


def diff(
    product: ProductId = None,
    old: Annotated[str | None, Argument(metavar="OLD", help=f"{_RELEASE} the one before NEW.")] = None,
    new: Annotated[str | None, Argument(metavar="NEW", help=f"{_RELEASE} the current one.")] = None,
    key: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Match rows by this, not the contract's key. Repeatable.")
    ] = None,
    lake: LakePath = None,
    layer: Layer = "products",
    file: File = None,
    as_json: Json = False,
) -> None:
    """Show which rows were added, removed and changed between two releases."""
    with shell_for(file, as_json) as shell:
        home, id = home_of(shell, product, lake, layer)
        after = release_named(home, id, new)
        before = release_named(home, id, old) if old else release_before(home, after)
        with working(shell, "comparing"):
            found = as_lake(home, id).diff(before, after, key)
        counts = {kind: getattr(found, kind) for kind in ("added", "removed", "changed", "unchanged")}
        shell.answer({"product": id, "old": before.id, "new": after.id, **counts, "columns": found.columns})
        summary = ", ".join(f"{count:,} {kind}" for kind, count in counts.items())
        shell.show(Text.assemble((id, "bold"), f" from {before.id} to {after.id}: {summary}"))
        if found.columns:
            shell.show("Changed in " + ", ".join(f"{name} ({count:,})" for name, count in found.columns.items()))
        _show_rows(shell, found.delivery, key or after.record.key)


def verify(
    product: AnyProductId = None,
    ports: Annotated[bool, Option("--ports", help="Also compare the rows of each port that can be read.")] = False,
    lake: LakePath = None,
    layer: Layer = "products",
    file: File = None,
    as_json: Json = False,
) -> None:
    """Check every file of every kept release against its recorded digest."""
    with shell_for(file, as_json) as shell:
        if ports and lake:
            raise DefinitionError("--ports needs the project, so it takes no --lake.")
        with working(shell, "verifying"):
            outcomes = [home.verify(id) for home, id in tables_of(shell, product, lake, layer)]
            at_ports = dr.verify_ports(list(_whole_subjects(shell, product)) if ports else [])
        findings = [finding for outcome in outcomes for finding in outcome.findings]
        findings += map(shell.redact, at_ports.findings)
        checked = {part: sum(getattr(outcome, part) for outcome in outcomes) for part in ("releases", "files")}
        verdict = "passed"
        if findings:
            shell.code, verdict = Exit.MISMATCH, "failed"
        more = {"compared": at_ports.compared, "skipped": at_ports.skipped} if ports else {}
        if amended := [release for outcome in outcomes for release in outcome.amended]:
            more["amended"] = amended
        shell.answer({"ok": not findings, **checked, **more, "findings": findings})
        scope = f"{counted(checked['releases'], 'release')} in {counted(checked['files'], 'file')}"
        if amended:
            scope += f", {len(amended):,} of them amended by an erasure"
        if ports:
            scope += f", and {at_ports.compared:,} of the ports' tables and files"
        shell.show(Text.assemble(f"{scope}: ", status_text(verdict)), *findings, *at_ports.skipped)


def clean(
    product: AnyProductId = None,
    keep: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Keep each product's newest N releases: 10, unless it has a retention."),
    ] = None,
    older_than: Annotated[int, Option(min=0, max=36500, metavar="DAYS", help="Keep younger releases too.")] = 0,
    apply: Annotated[bool, Option("--apply", help="Remove them. Without this, nothing changes.")] = False,
    lake: LakePath = None,
    layer: Layer = "products",
    file: File = None,
    as_json: Json = False,
) -> None:
    """Preview removing old releases and rejected rows. Those that a report or an unfinished run needs always stay."""
    with shell_for(file, as_json) as shell:
        doing, fate, ending = "looking", "would go", "This is a preview. Add --apply to remove"
        if apply:
            doing, fate, ending = "cleaning", "removed", "Removed"
        with working(shell, doing):
            options: dict[str, Any] = {"keep": keep, "older_than": timedelta(older_than), "apply": apply}
            if shell.has_project and not lake:
                outcomes = [dr.clean(each, **options) for each in _whole_subjects(shell, product)]
            else:
                outcomes = [home.clean(id, **options) for home, id in tables_of(shell, product, lake, layer)]
        gone = [release for outcome in outcomes for release in outcome.releases]
        pinned = {release: pins for outcome in outcomes for release, pins in outcome.pinned.items()}
        files, size = sum(len(outcome.files) for outcome in outcomes), sum(outcome.bytes for outcome in outcomes)
        shell.answer({"applied": apply, "releases": gone, "files": files, "bytes": size, "pinned": pinned})
        rows = [[named, fate, ""] for each in outcomes for named in _brief(each.releases)]
        rows += [[release, "stays", choices(pins)] for release, pins in pinned.items()]
        shell.table(["release", "fate", "needed by"], rows)
        if gone or files:
            shell.show(f"{ending} {counted(len(gone), 'release')} and {counted(files, 'file')} ({file_size(size)}).")
        else:
            shell.show("There is nothing to remove.")


def rewrite(
    product: AnyProductId = None,
    apply: Annotated[bool, Option("--apply", help="Write them again. Without this, nothing changes.")] = False,
    file: File = None,
    as_json: Json = False,
) -> None:
    """Preview taking left-out values and false statistics out of the Parquet files that version 0.3.0 wrote."""
    with shell_for(file, as_json) as shell:
        with working(shell, "reading"):
            outcomes = [dr.rewrite(each, apply=apply) for each in _whole_subjects(shell, product)]
        files = {address: fault for outcome in outcomes for address, fault in outcome.files.items()}
        left = [sentence for outcome in outcomes for sentence in outcome.left]
        shell.answer({"applied": apply, "files": files, "left": left})
        shell.show(*(f"{address}: {fault}" for address, fault in files.items()), *left)
        if left:
            shell.code = Exit.MISMATCH
        if files and apply:
            shell.show(f"Wrote {counted(len(files), 'file')} again, with the same rows.")
        elif files:
            shell.show(f"This is a preview. Add --apply to write {counted(len(files), 'file')} again.")
        elif not left:
            shell.show("No file needs it.")


def _whole_subjects(shell: Shell, product: str | None) -> Iterable["dr.Product | dr.Bundle"]:
    """Return what was named, or its bundle if it is a member. With no name, all of the project."""
    if not product:
        return shell.subjects()
    bundle = shell.project.bundle_of(product)
    return [shell.subject(bundle.id if bundle else product)]


def _brief(releases: Sequence[str]) -> Iterator[str]:
    """Each `<product>/<id>`, but one line for a product that has many, so that the pinned ones stand out."""
    for _, group in groupby(releases, lambda name: name.rpartition("/")[0]):
        names = list(group)
        if len(names) > SHOWN_ROWS:
            names = [f"{len(names):,} from {names[0]} to {names[-1]}"]
        yield from names


def _bundle_releases(shell: Shell, id: str, last: int) -> None:
    lake = lake_of_bundle(shell, id)
    kept = [release for release in lake.bundle_releases(id) if release] or [lake.bundle(id)]
    shown, rows = kept[-last:], []
    for release in shown:
        members = ", ".join(f"{member} {release.release_ids[member]}" for member in release)
        identity = [release.id, clock(release.published_at), _day(release.record) or ""]
        rows.append([*identity, members, _remarks(release.record)])
    shell.table(["release", "published", "date", "members", "remarks"], rows)
    _say_if_cut(shell, len(shown), len(kept))
    shell.answer({"bundle": id, "total": len(kept), "releases": list(map(_release_record, shown))})


def _say_if_cut(shell: Shell, shown: int, kept: int) -> None:
    if shown < kept:
        shell.show(f"The newest {shown:,} of {kept:,}. --last 0 lists them all.")


def _release_row(release: "dr.Release") -> list[Any]:
    record = release.record
    identity = [
        release.id,
        clock(release.published_at),
        record.slice.label(None) if record.partition else _day(record) or "",
    ]
    return [*identity, f"{release.rows:,}", status_text(str(record.verdict)), _remarks(record)]


def _day(record: "Record") -> str | None:
    return record.business_date.isoformat() if record.business_date else None


def _remarks(record: "Record") -> str:
    remarks = [f"{choices(w['checks'])} waived by {w['by']}: {w['reason']}" for w in record.waivers]
    if rollback := record.rollback:
        remarks.append(f"rolled back to {rollback.to} by {rollback.by}: {rollback.reason}")
    return "; ".join(remarks)


def _release_record(release: "dr.Release | dr.BundleRelease") -> dict[str, Any]:
    record = release.record
    return {
        **release.describe(),
        "run_id": release.run_id,
        "business_date": _day(record),
        **({"partition": record.partition} if record.partition else {}),
        "validation": record.verdict,
        "waivers": list(record.waivers),
        "rollback": vars(record.rollback) if record.rollback else None,
    }


def _show_rows(shell: Shell, differing: "dr.Delivery", key: list[str] | None) -> None:
    if not differing.rows:
        return
    rows = []
    for row in next(differing.tables()).slice(0, SHOWN_ROWS).to_pylist():
        kind, before = row.pop("_change"), row.pop("_before", None) or {}
        moved = [name for name in before if repr(before[name]) != repr(row[name])]
        changes = ", ".join(f"{name}: {cell(before[name])} -> {cell(row[name])}" for name in moved)
        identity = ", ".join(f"{name}={cell(row[name])}" for name in key or list(row)[:6])
        rows.append([status_text(kind), identity, changes])
    shell.table(["change", "row", "values"], rows)
    if more := differing.rows - len(rows):
        shell.show(f"  and {more:,} more rows")
