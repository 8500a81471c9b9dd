"""What a dbt build did."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from dataraft_core.dbt.graph import Graph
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
        log: The path of dbt's log.
        unbound: The sources that failed nodes read, and that were not bound.
        built_from: The releases behind each node that was written, by its id.
    """

    id: str
    ok: bool
    nodes: Mapping[str, NodeResult]
    sources: Mapping[str, Mapping[str, Any]]
    log: str
    unbound: tuple[str, ...] = ()
    built_from: Mapping[str, list[Mapping[str, Any]]] = field(default_factory=dict)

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
        raise DbtError("\n".join([*lines, "So none of its models can be released."]), self.nodes, self.log)

    def __repr__(self) -> str:
        counts = Counter(node.status for node in self.nodes.values())
        verdict = "succeeded" if self.ok else "failed"
        lines = [f"dbt build {verdict}: " + choices(f"{count} {status}" for status, count in counts.items())]
        for name, bound in self.sources.items():
            lines.append(f"  {name} is {bound['product']} {bound['release'] or '(unpublished)'}")
        lines += [f"  {node}" for node in self.nodes.values() if node.status not in ("success", "pass")]
        return "\n".join([*lines, f"Log: {self.log}"])


def node_results(results: Iterable[Mapping[str, Any]], graph: Graph) -> dict[str, NodeResult]:
    found: dict[str, NodeResult] = {}
    for result in results:
        id = result["unique_id"]
        name = graph.label(id) if id in graph.nodes else id
        key = id if name in found else name
        found[key] = NodeResult(id, name, result["status"], result["failures"], result["execution_time"])
    return found
