"""Which release of a product a Dagster run reads. All of its steps and retries get the same one."""

from collections.abc import Mapping, Sequence

from dataraft_core.definition.product import Product
from dataraft_core.definition.release import Release
from dataraft_core.delivery.digest import digest_of
from dataraft_core.errors import DefinitionError
from dataraft_core.execution.journal import Journal, unfinished_ids
from dataraft_core.execution.plan import needs_releases
from dataraft_core.execution.settings import Settings
from dataraft_core.storage.lock import locked
from dataraft_core.storage.workdir import Workdir
from dataraft_dagster.runs import DAGSTER_RUN, run_id_for

FORMAT = 1


def release_tag(product: str) -> str:
    """A run with this tag reads the release that the tag names. Dagster limits the length of its key."""
    return f"dataraft/release.{product if len(product) <= 46 else digest_of(product)[:16]}"


def bound_release(product: Product, ancestry: Sequence[str], tags: Mapping[str, str], workdir: Workdir) -> Release:
    """The release that the run made; else the one that its tag names; else the one current when it first asked."""
    if not product.keeps_releases:
        raise DefinitionError(needs_releases(product, f"Reading {product.id} in Dagster"))
    journal = journal_of(product, ancestry, workdir)
    made = journal.ports.get(journal.port_order[0]) if journal else None
    if release_id := (made and made.details.get("release")) or tags.get(release_tag(product.id)):
        return product.primary.release(product.id, release_id)
    folder, name = workdir.prepared("bindings") / product.id, f"{ancestry[-1]}.json"
    with locked(folder, "binding"):
        bound = folder.read_record(name, FORMAT)
        release = product.primary.release(product.id, bound and bound["release"])
        if not bound:
            folder.write_record(name, {"release": release.id}, FORMAT)
    return release


def journal_of(product: Product, ancestry: Sequence[str], workdir: Workdir) -> Journal | None:
    """The publication that the run, or one that it resumes, began. A blocked delivery leaves none to resume."""
    journals = (Journal.load(workdir, product.id, run_id_for(run_id, product.id)) for run_id in ancestry)
    return next((journal for journal in journals if journal and (journal.finished or journal.retained)), None)


def unfinished_run(product: Product, settings: Settings) -> str | None:
    """A Dagster run that began to publish the business date and still waits for a retry."""
    day = str(settings.business_date) if settings.business_date else None
    for run_id in unfinished_ids(settings.workdir, product.id):
        journal = Journal.load(settings.workdir, product.id, run_id)
        if journal and journal.provenance["business_date"] == day and DAGSTER_RUN in journal.provenance:
            return journal.provenance[DAGSTER_RUN]
    return None
