"""The run config of a product's or a bundle's step, as the launchpad shows it."""

import dagster as dg
from pydantic import Field


class WaiverConfig(dg.Config):
    """Lets named rules or value constraints fail for one delivery."""

    checks: list[str] = Field(description="The names of the rules or value constraints, such as max:distance.")
    digest: str = Field(description="The digest that the blocked run reported.")
    by: str
    reason: str
    new_normal: bool = Field(default=False, description="A history rule starts again from this delivery.")


class StepConfig(dg.Config):
    """What one run of a product's or a bundle's step can be told."""

    dry_run: bool = Field(default=False, description="Run the gate, and write nothing.")
    full: bool = Field(
        default=False, description="For changes: read all of the source, and delete the rows that it no longer has."
    )
    replay: bool = Field(default=False, description="Read the last files of each partition from the archive.")
    waiver: WaiverConfig | None = None
    business_date: str | None = Field(default=None, description="For a product with no partitions, such as 2026-05-04.")


class ProductConfig(StepConfig):
    """What one run of a product's step can be told."""

    data: str | None = Field(default=None, description="A file to read in place of the product's source.")
    hold_back: list[str] = Field(
        default=[], description="Later ports that are not written now. They stay pending until they are materialized."
    )


class BundleConfig(StepConfig):
    """What one run of a bundle's step can be told."""

    members: list[str] = Field(default=[], description="Deliver only these members. The others stay as released.")
    sources: dict[str, str] = Field(default={}, description="Files to read in place of members' or rules' inputs.")


class DbtConfig(dg.Config):
    """The run config of a dbt project's step."""

    full_refresh: bool = Field(default=False, description="Rebuild incremental models from scratch.")
    changed_only: bool | None = Field(
        default=None, description="Leave the models that have not changed. The job analytics does so by default."
    )
