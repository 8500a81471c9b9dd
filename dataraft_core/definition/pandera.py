"""Which schemas of pandera can be rules. Nothing here imports it."""

from collections.abc import Iterator
from typing import Any


def is_pandera(check: Any) -> bool:
    """Return whether it is a schema or a model of pandera."""
    kinds = check.__mro__ if isinstance(check, type) else type(check).__mro__
    return any(
        kind.__module__.startswith("pandera.") and kind.__name__ in ("BaseSchema", "BaseModel") for kind in kinds
    )


def pandera_schema_of(check: Any) -> Any:
    return check.to_schema() if hasattr(check, "to_schema") else check


def pandera_problems(check: Any) -> Iterator[str]:
    schema = pandera_schema_of(check)
    if not hasattr(schema, "columns"):
        yield "A rule takes pandera's DataFrameSchema or DataFrameModel, and no schema of one column."
    elif any(getattr(part, "parsers", None) for part in (schema, *schema.columns.values())):
        yield "The schema has parsers, so it would judge other rows than are published. Make them a transform."
    elif getattr(schema, "index", None) is not None:
        yield "A delivery has no index. Declare it as a column, as schema.reset_index() does."
