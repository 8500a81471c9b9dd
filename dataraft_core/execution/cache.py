"""Recognising a delivery that the primary port already holds."""

import functools
from collections.abc import Mapping
from typing import Any

from dataraft_core.definition import sql
from dataraft_core.definition.check import Check
from dataraft_core.definition.rule import Rule
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.digest import digest_of
from dataraft_core.execution.acquire import current_release
from dataraft_core.execution.describe import describe
from dataraft_core.execution.rejects import find_rejects
from dataraft_core.execution.result import Receipt, Result
from dataraft_core.storage.workdir import Workdir


def cache_key(result: Result) -> str | None:
    """A hash of all that decides what a run publishes, or None if that cannot be known."""
    product = result.definition
    queries = [sql.query(step) for step in product.transform if isinstance(step, str)]
    queries += [rule.sql for rule in product.rules.values() if isinstance(rule, Rule) and rule.sql]
    references = [result.inputs[f"reference:{name}"].get("release") for name in product.references]
    if (
        not product.code_version
        or len(product.outputs) > 1
        or any(query.volatile for query in queries)
        or None in references
    ):
        return None
    definition = describe(product)
    # The digest covers what an input holds. How a file is read counts too, but not where it lay.
    options = [
        {key: value for key, value in part.items() if key != "path"}
        for part in definition["inputs"].values()
        if "product" not in part
    ]
    parts = ("transform", "contract", "rules", "partition_by", "code_version")
    return digest_of(result.digest, options, references, [definition[part] for part in parts])


def reuse(result: Result, key: str, workdir: Workdir) -> bool:
    """Finish the run as `cached` if the current release came from the same key."""
    product, release = result.definition, current_release(result.definition)
    origin = release.origin(result.business_date) if release and product.daily else release
    if not release or not origin or origin.provenance.get("cache_key") != key:
        return False
    restore(result, origin.provenance)
    result.status, result.release = "cached", release
    result.reject_file = find_rejects(workdir, product.id, origin.run_id)
    result.delivery = Delivery.of(release.delivery(origin.provenance.get("partitions")))
    port = next(iter(product.outputs))
    result.ports[port] = Receipt(
        port, "published", origin.published_at, address=release.uri, details={"release": origin.id}
    )
    return True


def restore(result: Result, provenance: Mapping[str, Any]) -> None:
    """Fill a result with what the gate found in another run."""
    result.checks = {check["name"]: Check(**check) for check in provenance["checks"]}
    result.rows_read, result.rows, result.waivers = provenance["rows_read"], provenance["rows"], provenance["waivers"]
    result.inputs, result.engine = provenance["inputs"], provenance["engine"]
    result.identify = functools.partial(str, provenance["digest"])
