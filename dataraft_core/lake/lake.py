"""`Lake`: a folder or S3 prefix with one Delta table for each product."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, field
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from dataraft_core.definition.address import Address, redact
from dataraft_core.definition.frozen import Definition, Frozen, definition
from dataraft_core.definition.product import Name, safe_name
from dataraft_core.definition.protocols import Capabilities, Context
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.errors import DefinitionError, LakeError, NoReleaseError, choices
from dataraft_core.lake import pins
from dataraft_core.lake.release import LakeRelease
from dataraft_core.lake.table import Table
from dataraft_core.storage.folder import Folder

if TYPE_CHECKING:
    from dataraft_core.lake.diff import Diff
    from dataraft_core.lake.upkeep import Cleaning, Verification


@definition
class Lake(Definition):
    """Holds no connection. A product's table is at `<uri>/<layer>/<product id>`, and any Delta reader can open it."""

    uri: Address
    layer: Name = "products"
    _: KW_ONLY
    storage_options: Annotated[Mapping[str, str], Frozen] | None = field(default=None, repr=False)
    """S3 settings, such as `AWS_ENDPOINT_URL`. They add to those of the environment."""

    capabilities: ClassVar = Capabilities(
        read=True, write=True, lazy=True, transactions=True, immutable=True, idempotent=True, partitions=True
    )

    @property
    def folder(self) -> Folder:
        return Folder(self.uri, self.storage_options)

    def products(self) -> list[str]:
        """The ids of the products in this layer."""
        layer = self.folder / self.layer
        return [name for name in layer.names() if Table(name, layer / name).is_ours]

    def release(self, product_id: str, id: str | None = None) -> LakeRelease:
        """The release with this id, by default the current one."""
        table = self._table(product_id)
        record = table.latest_record(table.head()) if id is None else table.record_with_id(id)
        if record is None:
            raise NoReleaseError(f"{table.folder.address} holds no release {f'{id!r} ' * bool(id)}of {product_id}.")
        if record["version"] in table.removed():
            raise NoReleaseError(f"Release {id} of {product_id} has been removed by clean.")
        return LakeRelease.of(table, record)

    def releases(self, product_id: str, after: int = 0) -> list[LakeRelease]:
        """The kept releases, oldest first; with `after`, only those of a later `version`."""
        table = self._table(product_id)
        removed = table.removed()
        versions = (version for version in range(after + 1, table.head() + 1) if version not in removed)
        return [LakeRelease.of(table, record) for record in map(table.record, versions) if record]

    def diff(self, old: LakeRelease, new: LakeRelease, key: Sequence[str] | None = None) -> "Diff":
        """Rows are matched by `key`, by default that of the contract."""
        from dataraft_core.lake.diff import compare

        if not isinstance(old, LakeRelease) or not isinstance(new, LakeRelease):
            raise DefinitionError("diff compares two releases, such as those of lake.release(product_id, id).")
        return compare(old, new, [key] if isinstance(key, str) else key)

    def verify(self, product_id: str | None = None) -> "Verification":
        """Check every file of every kept release against its recorded digest."""
        from dataraft_core.lake import upkeep

        outcome = upkeep.Verification()
        for table in self._tables(product_id):
            upkeep.verify(table, outcome)
        return outcome

    def clean(
        self,
        product_id: str | None = None,
        *,
        keep: int = 10,
        older_than: timedelta = timedelta(0),
        apply: bool = False,
    ) -> "Cleaning":
        """Preview, or with `apply` remove, all but the newest `keep` releases. Pinned and younger ones stay."""
        from dataraft_core.lake import upkeep

        if not isinstance(older_than, timedelta):
            raise DefinitionError("older_than takes a timedelta, such as timedelta(days=30).")
        if not isinstance(keep, int) or keep < 1:
            raise DefinitionError("keep must be at least 1: the current release is never removed.")
        outcome = upkeep.Cleaning(apply)
        for table in self._tables(product_id):
            upkeep.clean(table, keep, older_than, outcome)
        return outcome

    def read(self, context: Context) -> Delivery:
        return self.release(context.product).delivery()

    def write(self, delivery: Any, context: Context) -> dict[str, Any]:
        from dataraft_core.lake.publish import publish

        return _receipt(publish(self._table(context.product), Delivery.of(delivery), context))

    def committed(self, context: Context) -> dict[str, Any] | None:
        table = self._table(context.product)
        record = table.record_of_run(table.open(), context.run_id) if table.exists else None
        return record and _receipt(record)

    def settle(self, context: Context) -> None:
        """The run is over, so its release needs no more protection from `clean`."""
        pins.unpin(self._table(context.product), pins.run_pin(context.run_id))

    def ledger_folder(self, product_id: str) -> Folder:
        return self._table(product_id).private / "ledger"

    def address(self, context: Context) -> str:
        return self._table(context.product).folder.address

    def describe(self) -> dict[str, Any]:
        return {"uri": self.uri, "layer": self.layer}

    def __repr__(self) -> str:
        return f"Lake({redact(self.uri)!r}, layer={self.layer!r})"

    def _table(self, product_id: str) -> Table:
        return Table(product_id, self.folder / self.layer / safe_name(product_id))

    def _tables(self, product_id: str | None) -> list[Table]:
        """One product of this layer, or every product of every layer."""
        if product_id is not None:
            if not self._table(product_id).exists:
                raise LakeError(
                    f"The layer {self.layer} has no product {product_id!r}. It has: {choices(self.products())}."
                )
            return [self._table(product_id)]
        layers = [self.folder / info.base_name for info in self.folder.entries() if not info.is_file]
        found = [
            Table(info.base_name, layer / info.base_name)
            for layer in layers
            for info in layer.entries()
            if not info.is_file
        ]
        if not (ours := [table for table in found if table.private.exists() and table.folder.exists("_delta_log")]):
            raise LakeError(f"There is no lake at {self.folder.address}.")
        return ours


def _receipt(record: Mapping[str, Any]) -> dict[str, Any]:
    return {"release": record["id"], "version": record["version"], "committed_at": record["published_at"]}
