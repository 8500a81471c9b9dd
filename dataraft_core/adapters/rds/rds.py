"""`Rds`: a folder of one product's immutable versions, which R opens with `readRDS`.

Version 3 is `v000003.rds`. It is written last and appears whole, so its presence is the commit. `_dataraft/` holds the
manifest of each version, and the same rows as Parquet, from which a release reads back with its exact types.
"""

import importlib
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime
from types import ModuleType
from typing import Any

from pydantic import PositiveInt

from dataraft_core.definition import sla
from dataraft_core.definition.address import Address, canonical
from dataraft_core.definition.frozen import Definition, Text, definition
from dataraft_core.definition.protocols import Capabilities, Context
from dataraft_core.definition.release import Release
from dataraft_core.definition.succession import contract_versions, refuse_suspect
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.digest import digest_of
from dataraft_core.delivery.encoding import write_parquet
from dataraft_core.delivery.parquet import read_parquet
from dataraft_core.errors import ConflictError, DefinitionError, LakeError, NoReleaseError, require
from dataraft_core.storage.amendments import is_intact
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.folder import Folder
from dataraft_core.storage.lock import locked

FORMAT = 1


@dataclass(frozen=True)
class RdsRelease(Release):
    """`uri` is the file that R reads."""

    private: Folder = field(repr=False, compare=False)

    @property
    def twin(self) -> str:
        """The name, in the private folder, of the Parquet file with the same rows."""
        return f"{_stem(self.version)}.parquet"

    def delivery(self, partitions: Sequence[Any] | None = None) -> Delivery:
        if partitions is not None:
            raise DefinitionError(f"{self.product} has no partitions.")
        name = self.twin
        blob = Blob(self.private.uri(name), (self.private, name))
        if not self.private.file(name) or not is_intact(self.private, name, blob.sha256, self.record.sha256):
            raise LakeError(f"{blob.label} is missing, or has changed since it was published.")
        return read_parquet([blob])


@definition
class Rds(Definition):
    """A folder of numbered RDS files. As a port it keeps each delivery as a release.

    Args:
        path: The folder, which holds one product.
        version: For a source: the number or the release id to read. The default is the current one.
        storage_options: Settings for an object store.
    """

    path: Address
    _: KW_ONLY
    version: PositiveInt | Text | None = None
    storage_options: Mapping[str, str] | None = field(default=None, repr=False)

    @property
    def capabilities(self) -> Capabilities:
        writes = self.version is None
        return Capabilities(
            read=True, lazy=True, write=writes, transactions=writes, immutable=writes, idempotent=writes
        )

    def release(self, product_id: str, id: str | None = None) -> RdsRelease:
        """Return the release with this id, by default the current one. Raises `NoReleaseError` if there is none."""
        found = self._find(id)
        if found is None or found.product != product_id:
            wanted = f"release {id!r}" if id else "release"
            raise NoReleaseError(f"{self._folder.address} holds no {wanted} of {product_id}.")
        return found

    def releases(self, product_id: str, after: int = 0) -> list[RdsRelease]:
        """Return the releases, oldest first; with `after`, only those of a later `version`."""
        found = (self._release(version) for version in self._versions() if version > after)
        return [release for release in found if release and release.product == product_id]

    def read(self, context: Context) -> Delivery:
        if not (found := self._find(self.version)):
            wanted = f"version {self.version}" if self.version else "version"
            raise NoReleaseError(f"{self._folder.address} holds no {wanted}.")
        return found.delivery()

    def preflight(self, delivery: Delivery, context: Context) -> None:
        for table in itertools.chain([delivery.schema.empty_table()], delivery.tables()):
            _writer().refuse_unfit(table)
        current = self._find(None)
        if current and current.product == context.product:
            self._contracts_after(current, context)
            if context.contract is None:
                refuse_suspect(delivery, context, current.delivery().schema.names, lambda: current.rows > 0)

    def write(self, delivery: Any, context: Context) -> dict[str, Any]:
        if self.version is not None:
            raise DefinitionError("An Rds with version= is a source. Leave version= out to write.")
        with locked(self._private, "write"):
            if receipt := self.committed(context):
                return receipt
            if (current := self._find(None)) and current.product != context.product:
                raise ConflictError(
                    f"{self._folder.address} holds {current.product}. Give each product its own folder."
                )
            version = 1 + max(self._versions(), default=0)
            self._commit(Delivery.of(delivery), context, version, self._contracts_after(current, context))
            return self.committed(context) or {}

    def committed(self, context: Context) -> dict[str, Any] | None:
        claim = self._private.read_record(_claim(context), FORMAT)
        release = self._release(claim["version"]) if claim else None
        if not release or (release.product, release.run_id) != (context.product, context.run_id):
            return None
        return {"release": release.id, "version": release.version, "committed_at": release.published_at.isoformat()}

    def state_folder(self, product_id: str) -> Folder:
        return self._private

    def address(self, context: Context) -> str:
        return canonical(self.path)

    def describe(self) -> dict[str, Any]:
        if self.version:
            return {"path": self.path, "version": self.version}
        return {"path": self.path}

    @property
    def _folder(self) -> Folder:
        return Folder(self.path, self.storage_options)

    @property
    def _private(self) -> Folder:
        return self._folder / "_dataraft"

    def _contracts_after(self, current: RdsRelease | None, context: Context) -> dict[str, str] | None:
        """The fingerprint of each contract version used so far. Only the first port holds a product to them."""
        if not context.first_port:
            return None
        used = current.record.contracts if current else {}
        if used is None:
            contracts = filter(None, (release.record.contract_identity for release in self.releases(context.product)))
            used = {contract["version"] or "": contract["fingerprint"] for contract in contracts}
        return contract_versions(used, context)

    def _commit(self, rows: Delivery, context: Context, version: int, contracts: Mapping[str, str] | None) -> None:
        """What a killed writer left under this number was never a version, and is overwritten."""
        stem, private = _stem(version), self._private
        self._folder.remove_abandoned_drafts()
        private.remove_abandoned_drafts()
        with self._folder.writing(f"{stem}.rds") as draft:
            _writer().write_data_frame(rows.collect(), draft)
            with private.writing(f"{stem}.parquet") as twin:
                write_parquet(rows.tables(), rows.schema, str(twin))
            manifest = {
                "id": f"{stem}-{digest_of(context.product, context.run_id)[:12]}",
                "product": context.product,
                "run_id": context.run_id,
                "rows": rows.rows,
                "published_at": sla.now().isoformat(),
                "sha256": Blob(stem, (private, f"{stem}.parquet")).sha256,
                "provenance": {**context.provenance, "contracts": contracts},
            }
            private.write_record(f"{stem}.json", manifest, FORMAT)
            private.write_record(_claim(context), {"version": version}, FORMAT)

    def _versions(self) -> list[int]:
        return sorted(
            int(match[1]) for name in self._folder.names() if (match := re.fullmatch(r"v(\d{6,})\.rds", name))
        )

    def _find(self, wanted: int | str | None) -> RdsRelease | None:
        if wanted is None or isinstance(wanted, int):
            return self._release(wanted or max(self._versions(), default=0))
        match = re.fullmatch(r"v?(\d{1,12})(-\w+)?", wanted)
        if not match or not (found := self._release(int(match[1]))):
            return None
        return found if not match[2] or found.id == wanted else None

    def _release(self, version: int) -> RdsRelease | None:
        stem = _stem(version)
        if not self._folder.file(f"{stem}.rds"):
            return None
        if not (manifest := self._private.read_record(f"{stem}.json", FORMAT)):
            raise LakeError(f"{self._folder.uri(stem)}.rds has no manifest, so DataRaft did not publish it.")
        identity = (manifest["product"], manifest["id"], version, self._folder.uri(f"{stem}.rds"), manifest["rows"])
        provenance = {**manifest["provenance"], "sha256": manifest["sha256"]}
        published_at = datetime.fromisoformat(manifest["published_at"])
        return RdsRelease(*identity, published_at, manifest["run_id"], provenance, self._private)


def _writer() -> ModuleType:
    require("rdata", "Writing RDS files", "rds")
    return importlib.import_module("dataraft_core.adapters.rds.writer")


def _stem(version: int) -> str:
    return f"v{version:06}"


def _claim(context: Context) -> str:
    return f"runs/{digest_of(context.run_id)[:32]}.json"
