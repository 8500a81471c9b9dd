"""What a dbt build did."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from dataraft_core.dbt.graph import TABLES, Graph
from dataraft_core.dbt.state import Held
from dataraft_core.errors import DbtError, choices

_BAD = ("error", "fail", "runtime error", "partial success")


@dataclass(frozen=True)
class NodeResult:
    """What dbt did with one node. Its own message is left in the log, since it may quote a cell value.

    Attributes:
        id: dbt's unique id.
        name: The node's name.
        status: As dbt says it: `success`, `error` or `skipped`, and for a test `pass`, `warn` or `fail`.
        failures: How many failures a test found.
        seconds: How long it took.
    """

    id: str
    name: str
    status: str
    failures: int | None
    seconds: float

    @property
    def kind(self) -> str:
        """dbt's resource type, such as `model` or `test`."""
        return self.id.partition(".")[0]

    def __str__(self) -> str:
        count = f" ({self.failures:,} found)" if self.failures else ""
        return f"{self.kind} {self.name}: {self.status}{count}"


@dataclass(frozen=True)
class Build:
    """What a dbt build did.

    Attributes:
        id: Names the build in the releases of its models.
        ok: Whether dbt succeeded.
        nodes: Each node's result by name, in the order in which they finished.
        sources: The product and the release behind each bound source.
        log: The path of dbt's log, or None if dbt had nothing to do.
        unbound: The sources that failed nodes read, and that were not bound.
        unchanged: The models that `changed_only` left as they were.
        models: What the database holds afterwards, by id. It is empty if dbt was cut short.
    """

    id: str
    ok: bool
    nodes: Mapping[str, NodeResult]
    sources: Mapping[str, Mapping[str, Any]]
    log: str | None
    unbound: tuple[str, ...] = ()
    unchanged: tuple[str, ...] = ()
    models: Mapping[str, Held] = field(default_factory=dict)

    @property
    def built_from(self) -> dict[str, list[Mapping[str, Any]]]:
        """The releases behind each node that was written, by its id."""
        return {id: held.built_from for id, held in self.models.items() if held.build == self.id}

    def has(self, model: str) -> bool:
        """Return whether a model can be released."""
        return any(model in (held.name, *held.aliases) and not held.refusal for held in self.models.values())

    def raise_for_status(self) -> None:
        """Raise `DbtError` if the build failed."""
        if self.ok:
            return
        bad = [f"- {node}" for node in self.nodes.values() if node.status in _BAD]
        lines = ["The dbt build failed.", *bad[:20]]
        if len(bad) > 20:
            lines.append(f"- and {len(bad) - 20} more")
        if self.unbound:
            lines.append(f"No release is bound to: {choices(self.unbound)}.")
        ran = [node.name for node in self.nodes.values() if node.kind in TABLES]
        refused = [name for name in ran if not self.has(name)]
        if not self.models or len(refused) == len(ran) > 0:
            lines.append("So none of its models can be released.")
        elif refused:
            more = f" and {len(refused) - 10} more" if len(refused) > 10 else ""
            lines.append(f"So {choices(refused[:10])}{more} cannot be released. The other models can.")
        raise DbtError("\n".join(lines), self.nodes, self.log)

    def __repr__(self) -> str:
        counts = Counter(node.status for node in self.nodes.values())
        if self.unchanged:
            counts["unchanged"] = len(self.unchanged)
        verdict = "succeeded" if self.ok else "failed"
        lines = [f"dbt build {verdict}: " + choices(f"{count} {status}" for status, count in counts.items())]
        for name, bound in self.sources.items():
            lines.append(f"  {name} is {bound['product']} {bound['release'] or '(unpublished)'}")
        lines += [f"  {node}" for node in self.nodes.values() if node.status not in ("success", "pass")]
        for held in self.models.values():
            if held.kept and held.materialized == "incremental":
                products = choices(dict.fromkeys(bound["product"] for bound in held.kept))
                lines.append(f"  model {held.name}: stale, since it has not followed every change of {products}")
        return "\n".join([*lines, f"Log: {self.log}"] if self.log else lines)


def node_results(results: Iterable[Mapping[str, Any]], graph: Graph) -> dict[str, NodeResult]:
    found: dict[str, NodeResult] = {}
    for result in results:
        id = result["unique_id"]
        name = graph.label(id) if id in graph.nodes else id
        key = id if name in found else name
        found[key] = NodeResult(id, name, result["status"], result["failures"], result["execution_time"])
    return found
