"""`Lake`: a folder, on a disk or in an object store, with one Delta table for each product."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, field
from datetime import datetime, timedelta
from typing import Annotated, Any, ClassVar

import pyarrow as pa

from dataraft_core.changes.stored import Stored
from dataraft_core.commit.prune import Cleaning
from dataraft_core.definition.address import Address, redact
from dataraft_core.definition.frozen import Definition, Frozen, definition
from dataraft_core.definition.product import Name, safe_name
from dataraft_core.definition.protocols import Capabilities, Context
from dataraft_core.definition.record import ReleaseRecord
from dataraft_core.definition.release import BundleRelease
from dataraft_core.definition.slice import Slice
from dataraft_core.definition.succession import contract_versions, refuse_suspect
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.errors import (
    ConflictError,
    DefinitionError,
    LakeError,
    NoReleaseError,
    UnfitError,
    UnfitForLakeError,
    choices,
)
from dataraft_core.history.profile import Delivered, Profile
from dataraft_core.lake import evolution, pins, profiles
from dataraft_core.lake.as_of import as_instant, release_at
from dataraft_core.lake.bundles import commit_manifest
from dataraft_core.lake.clean import clean
from dataraft_core.lake.delta_log import entry_name
from dataraft_core.lake.diff import Diff, compare, sides_of
from dataraft_core.lake.lake_log import LakeLog
from dataraft_core.lake.merge import publish_changes
from dataraft_core.lake.publish import publish
from dataraft_core.lake.query import BoundQuery, releases_named
from dataraft_core.lake.release import LakeRelease, releases_of
from dataraft_core.lake.shared_lake import SharedLake
from dataraft_core.lake.stored import stored_table
from dataraft_core.lake.table import Table
from dataraft_core.lake.verify import Verification, verify
from dataraft_core.plan.plan import new_run_id
from dataraft_core.storage.bundle_log import BundleLog
from dataraft_core.storage.folder import Folder
from dataraft_core.storage.settings import azure_location
from dataraft_core.storage.workdir import Workdir


@definition
class Lake(Definition):
    """A folder with one Delta table for each product, which keeps every delivery as a release.

    It holds no connection. A product's table is at `<uri>/<layer>/<product id>`, and any Delta reader can open it.

    Attributes:
        uri: A local path, or an `s3://`, `az://` or `gs://` address.
        layer: The subfolder that holds the tables.
        storage_options: An object store's settings, such as `AWS_ENDPOINT_URL`. They add to those of the environment.
    """

    uri: Address
    layer: Name = "products"
    _: KW_ONLY
    storage_options: Annotated[Mapping[str, str], Frozen] | None = field(default=None, repr=False)

    capabilities: ClassVar = Capabilities(
        read=True,
        write=True,
        lazy=True,
        transactions=True,
        immutable=True,
        idempotent=True,
        partitions=True,
        periods=True,
    )
    is_lake: ClassVar = True
    takes_files: ClassVar = True
    takes_slices: ClassVar = True

    @property
    def folder(self) -> Folder:
        """The lake's root folder."""
        return Folder(self.uri, self.storage_options)

    def products(self) -> list[str]:
        """Return the ids of the products in this layer."""
        return [table.product for table in _tables_in(self.folder / self.layer)]

    def release(self, product_id: str, id: str | None = None, *, as_of: datetime | str | None = None) -> LakeRelease:
        """Return one of a product's releases.

        Args:
            product_id: The product.
            id: The release's id. By default, that of the current one.
            as_of: In place of an id, the instant at which it was current. With no zone, that is in UTC.

        Raises:
            NoReleaseError: It was never published, or has been cleaned away.
            LakeError: The table's log is damaged.
        """
        table = self.table(product_id)
        if as_of is not None:
            if id is not None:
                raise DefinitionError("Give a release's id or as_of=, not both.")
            id = release_at(table, as_instant(as_of)).id
        if id is None:
            record, wanted = table.current(), "release"
        else:
            record, wanted = table.record_with_id(id), f"release {id!r}"
        if record is None:
            raise NoReleaseError(f"{table.folder.address} holds no {wanted} of {product_id}.")
        if id is not None and record.version in table.removed() and not pins.pinned_files(table, record.run_id):
            raise NoReleaseError(f"Release {id} of {product_id} has been removed by clean.")
        return LakeRelease.of(table, record)

    def releases(self, product_id: str, after: int = 0) -> list[LakeRelease]:
        """Return a product's kept releases, oldest first.

        Args:
            product_id: The product.
            after: Only releases of a later `version` are listed.

        Raises:
            LakeError: The table's log is damaged.
        """
        return releases_of(self.table(product_id), after)

    def sql(self, query: str, as_of: datetime | str | None = None) -> pa.Table:
        """Run one query in DuckDB's SQL, in which products are named by their ids. It can read nothing else.

        Args:
            query: The query. Only the columns that it names, and the partitions that its WHERE allows, are read.
            as_of: The instant whose releases are read, by default now. The members of a bundle always agree.

        Raises:
            DefinitionError: It is not one query, or names something that is no product.
            NoReleaseError: A product had no release then, or that has been cleaned away.
            TransformError: The query failed.
        """
        return BoundQuery(query, self.releases_in(query, as_of)).rows()

    def releases_in(self, query: str, as_of: datetime | str | None = None) -> dict[str, LakeRelease]:
        """Return the releases that `sql` would read, by their products' ids."""
        return releases_named(query, self.table, self.products, None if as_of is None else as_instant(as_of))

    def bundle(self, bundle_id: str, id: str | None = None) -> BundleRelease:
        """Return the releases of a bundle's members that belong together.

        Args:
            bundle_id: The bundle.
            id: The id of one of its releases. By default, that of the current one.

        Raises:
            NoReleaseError: It was never published.
        """
        home = self.bundle_home(bundle_id)
        if id is None:
            manifest = home.log.current()
        else:
            number = str(id).partition("-")[0]
            manifest = home.log.manifest(int(number)) if number.isdecimal() else None
        if manifest is None or id not in (None, manifest["id"], str(manifest["version"])):
            wanted = "release" if id is None else f"release {id!r}"
            raise NoReleaseError(f"The layer {self.layer} of {self.folder.address} holds no {wanted} of {bundle_id}.")
        return home.release_of(manifest)

    def bundle_releases(self, bundle_id: str) -> list[BundleRelease]:
        """Return those of a bundle's releases that have not been cleaned, oldest first."""
        home = self.bundle_home(bundle_id)
        found = [home.release_of(manifest) for manifest in home.log.manifests()][::-1]
        removed = {member: self.table(member).removed() for member in {name for each in found for name in each}}

        def is_kept(release: BundleRelease) -> bool:
            return not any(int(str(release.release_ids[name]).partition("-")[0]) in removed[name] for name in release)

        return list(filter(is_kept, found))

    def dissolve(self, bundle_id: str) -> None:
        """End a bundle. Its members keep their releases, and can be published alone again.

        Raises:
            NoReleaseError: It was never published.
            ConflictError: It has an unfinished run.
        """
        log = self.bundle_home(self.bundle(bundle_id).bundle).log
        with log.locked():
            if runs := [run["run_id"] for run in log.unfinished_runs()]:
                raise ConflictError(f"Finish or abandon the runs of {bundle_id} first: {choices(runs)}.")
            commit_manifest(log, log.last_number() + 1, new_run_id(), {"members": {}})

    def diff(self, old: LakeRelease, new: LakeRelease, key: Sequence[str] | None = None) -> Diff:
        """Compare the rows of two releases.

        Args:
            old: The earlier release.
            new: The later release.
            key: The columns by which rows are matched. By default the contract's key, if both have the same.

        Returns:
            The counts, and the rows that differ.

        Raises:
            DefinitionError: The key is unknown, or does not identify the rows.
            LakeError: A column's two types cannot be compared exactly.
        """
        if not isinstance(old, LakeRelease) or not isinstance(new, LakeRelease):
            raise DefinitionError("diff compares two releases, such as those of lake.release(product_id, id).")
        if isinstance(key, str):
            key = [key]
        return compare(old, new, key or [])

    def verify(self, product_id: str | None = None) -> Verification:
        """Check the log and its settings, and every file of every kept release against its recorded digest.

        Args:
            product_id: One product of this layer. By default, every product of every layer.

        Returns:
            What was checked. Damage is a finding, not an exception.

        Raises:
            LakeError: There is no such lake or product.
        """
        outcome = Verification()
        for table in self._tables(product_id):
            verify(table, outcome)
        return outcome

    def clean(
        self,
        product_id: str | None = None,
        *,
        keep: int | None = None,
        older_than: timedelta = timedelta(0),
        apply: bool = False,
    ) -> Cleaning:
        """Remove old releases, the files that only they need, and their rejected rows in the workdir.

        Args:
            product_id: One product of this layer, with the other members of its bundle. By default, every product.
            keep: How many of each product's newest releases stay: ten, unless it has a `Retention`. So do pinned ones.
            older_than: Whatever is younger stays.
            apply: Whether to remove anything. Without it, this is a preview.

        Returns:
            The releases and files that were removed, or would be.

        Raises:
            LakeError: A table is damaged, or another program has changed it. Nothing of that table is removed.
        """
        check_retention(keep, older_than)
        outcome = Cleaning(apply)
        tables = self._tables(product_id)
        if product_id and (log := tables[0].bundle()) and (manifest := log.current()):
            tables = [self.table(member) for member, release_id in manifest["members"].items() if release_id]
        for table in tables:
            clean(table, keep, older_than, Workdir(), outcome)
        return outcome

    def preflight(self, delivery: Delivery, context: Context) -> None:
        """Raise `UnfitError` if the product's table cannot take the delivery. Nothing is written."""
        evolution.table_columns(delivery.schema, context, {})
        table = self._table_of(context)
        if not (record := table.current()):
            if table.snapshot().version >= 0:
                table.refuse_foreign()
            return
        release, replaced = LakeRelease.of(table, record), context.partitions
        contract_versions(record.contracts or {}, context, UnfitForLakeError)
        evolution.refuse_other_partitioning(record, delivery.schema, context)
        refuse_suspect(delivery, context, record.columns, lambda: release.delivery(replaced).rows > 0)
        if context.merge:
            evolution.merged_columns(context.merge, context)
        if replaced is not None:
            try:
                evolution.table_columns(delivery.schema, context, record.columns)
            except UnfitError:
                if set(release.partitions()) - set(replaced):
                    raise

    def read(self, context: Context) -> Delivery:
        """Return the rows of the product's current release. Raises `NoReleaseError` if there is none."""
        return self.release(context.product).delivery()

    def write(self, delivery: Any, context: Context) -> dict[str, Any]:
        """Commit the delivery as a release, once for each run, and return its receipt."""
        table = self._table_of(context)
        if context.merge:
            return _receipt(publish_changes(table, context.merge, context))
        return _receipt(publish(table, Delivery.of(delivery), context))

    def stored_table(self, context: Context, may_write: bool, release: LakeRelease | None = None) -> Stored:
        """Return a release, by default the current one, as changes find it. It may keep hints if `may_write`."""
        if release:
            return stored_table(release.table, release, context, may_write)
        table = self._table_of(context)
        record = table.current()
        return stored_table(table, LakeRelease.of(table, record) if record else None, context, may_write)

    def earlier_deliveries(self, product_id: str, before: Slice, most: int, may_write: bool) -> list[Delivered]:
        """Return what a history rule compares with. It may store the profiles that it has to make if `may_write`."""
        return profiles.earlier_deliveries(self.table(product_id), before, most, may_write)

    def keep_profile(self, release: LakeRelease, profile: Profile) -> None:
        """Store the profile of the delivery that made a release."""
        profiles.keep_profile(release.table, release, profile)

    def differing_rows(self, old: LakeRelease, new: LakeRelease) -> tuple[Delivery, Delivery]:
        """Return the rows of two releases, without those in the files that both have."""
        sides = sides_of(old, new)
        return sides["old"], sides["new"]

    def committed(self, context: Context) -> dict[str, Any] | None:
        """Return the receipt of the run's release, or None if the run has made none."""
        table = self.table(context.product)
        if not (record := table.record_of_run(context.run_id)):
            return None
        # The attempt that committed may have got no further.
        table.log.folder.sync(entry_name(record.version))
        return _receipt(record)

    def settle(self, context: Context) -> None:
        """Remove the pin with which a run of format 2 kept its release."""
        pins.unpin(self.table(context.product), f"run-{context.run_id}", context.run_id)

    def bundle_home(self, bundle_id: str) -> SharedLake:
        """Return what a run of a bundle needs of the lake."""
        return SharedLake(BundleLog.in_layer(self.folder / self.layer, safe_name(bundle_id)), self.table, self.release)

    def bundle_of(self, product_id: str) -> str | None:
        """Return the id of the bundle of which a product is a member."""
        log = self.table(product_id).bundle()
        return log.bundle if log else None

    def state_folder(self, product_id: str) -> Folder:
        """Return the folder of what is kept beside the product's log."""
        return self.table(product_id).private

    def address(self, context: Context) -> str:
        """Return the address of the product's table."""
        return self.table(context.product).folder.address

    def locations(self, context: Context) -> dict[str, str]:
        """Return what other tools call its place, by how its addresses begin, if that differs."""
        return azure_location(self.uri, self.storage_options)

    def describe(self) -> dict[str, Any]:
        """Return the lake's place as JSON-ready data, without its storage options."""
        return {"uri": self.uri, "layer": self.layer}

    def __repr__(self) -> str:
        return f"Lake({redact(self.uri)!r}, layer={self.layer!r})"

    def table(self, product_id: str) -> Table:
        """Return a product's Delta table, which need not exist."""
        return Table(product_id, self.folder / self.layer / safe_name(product_id))

    def release_log(self, product_id: str) -> LakeLog:
        """Return the product's log, for a run whose first port this is."""
        return LakeLog(self.table(product_id))

    def _table_of(self, context: Context) -> Table:
        """Return the table as the run has read it so far."""
        return context.log.table if context.log else self.table(context.product)

    def _tables(self, product_id: str | None) -> list[Table]:
        """Return the table of one product of this layer, or those of every product of every layer."""
        if product_id is not None:
            if not self.table(product_id).is_ours:
                known = choices(self.products())
                raise LakeError(f"The layer {self.layer} has no product {product_id!r}. It has: {known}.")
            return [self.table(product_id)]
        layers = [self.folder / entry.name for entry in self.folder.entries() if not entry.is_file]
        if not (tables := [table for layer in layers for table in _tables_in(layer)]):
            raise LakeError(f"There is no lake at {self.folder.address}.")
        return tables


def check_retention(keep: int | None, older_than: timedelta) -> None:
    """Raise `DefinitionError` unless these are valid arguments of `clean`."""
    if not isinstance(older_than, timedelta):
        raise DefinitionError("older_than takes a timedelta, such as timedelta(days=30).")
    if keep is not None and (not isinstance(keep, int) or keep < 1):
        raise DefinitionError("keep must be at least 1: the current release is never removed.")


def _tables_in(layer: Folder) -> list[Table]:
    tables = (Table(entry.name, layer / entry.name) for entry in layer.entries() if not entry.is_file)
    return [table for table in tables if table.is_ours]


def _receipt(record: ReleaseRecord) -> dict[str, Any]:
    return {"release": record.id, "version": record.version, "committed_at": record.published_at.isoformat()}
