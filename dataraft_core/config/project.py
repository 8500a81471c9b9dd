"""A project: the products, bundles, metrics and dbt project that one YAML or Python file declares."""

import contextlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dataraft_core.adapters.yamltext import read_yaml
from dataraft_core.api.hosted import Hosted
from dataraft_core.api.impact import Affected, affected
from dataraft_core.api.planning import plan_for
from dataraft_core.config.environment import Environment
from dataraft_core.config.python import names_in_file, names_in_module
from dataraft_core.config.reader import Reader
from dataraft_core.dbt.outcome import Build
from dataraft_core.dbt.project import DbtModel, DbtProject
from dataraft_core.definition.address import canonical
from dataraft_core.definition.automation import Trigger
from dataraft_core.definition.bundle import Bundle, sharing_problems
from dataraft_core.definition.compatibility import ContractDiff
from dataraft_core.definition.frozen import FrozenDict
from dataraft_core.definition.port import ExecutionConfig, Output
from dataraft_core.definition.product import Product
from dataraft_core.errors import DefinitionError, choices, refuse
from dataraft_core.metrics.metric import Metric, Query
from dataraft_core.plan.graph import graph
from dataraft_core.plan.releases import CurrentReleases
from dataraft_core.plan.validation import needs_releases


@dataclass(frozen=True)
class Project:
    """What one file declares. The command and Dagster both work from it, so that they agree on every address.

    Attributes:
        products: The products as declared, by id.
        metrics: The metrics, by name.
        dbt: The dbt project, if there is one.
        dbt_sources: The product behind each of dbt's `<source>.<table>`.
        lake: Where a product with no ports is published.
        workdir: The workdir of a product that names none.
        evidence: A folder for one JSON record of each run.
        environment: The variables that the file uses, so that their values can be redacted.
        resource: A Python project's `DataRaftResource`, which then says where its products run.
        triggers: When Dagster starts each product or bundle, by its id.
        alerts: What Dagster calls with each alert.
        bundles: The bundles as declared, by id.
        queries: The queries, by name.
    """

    products: Mapping[str, Product]
    metrics: Mapping[str, Metric] = field(default_factory=FrozenDict)
    dbt: DbtProject | None = None
    dbt_sources: Mapping[str, Product] = field(default_factory=FrozenDict)
    lake: str = "lake"
    workdir: str | None = None
    evidence: str | None = None
    environment: Environment = field(default_factory=Environment, repr=False, compare=False)
    resource: Any = field(default=None, repr=False, compare=False)
    triggers: Mapping[str, Sequence[Trigger]] = field(default_factory=FrozenDict)
    alerts: Sequence[Callable[..., object]] = ()
    bundles: Mapping[str, Bundle] = field(default_factory=FrozenDict)
    queries: Mapping[str, Query] = field(default_factory=FrozenDict)

    def product(self, id: str | None = None) -> Product:
        """Return a product with the project's places, and with at least one port.

        Args:
            id: The product's id. An only product needs none.

        Raises:
            DefinitionError: There is no such product, or there are several to choose from.
        """
        if id is None and len(self.products) == 1:
            [id] = self.products
        if id is None:
            raise DefinitionError(f"Name a product. The products are: {choices(self.products)}.")
        if id in self.bundles:
            raise DefinitionError(f"{id} is a bundle. Name one of its members: {choices(self.bundles[id].products)}.")
        if id not in self.products:
            raise DefinitionError(f"There is no product {id!r}. The products are: {choices(self.products)}.")
        product = self.products[id]
        execution = self._execution_of(product)
        ports = Hosted(product, execution).plan.ports
        outputs = {
            name: product.outputs[name].replace(target=port.raw) if name in product.outputs else Output(port.raw)
            for name, port in ports.items()
        }
        return product.replace(outputs=outputs, execution=execution)

    def bundle(self, id: str) -> Bundle:
        """Return a bundle with the project's places.

        Raises:
            DefinitionError: There is no such bundle.
        """
        if id not in self.bundles:
            raise DefinitionError(f"There is no bundle {id!r}. The bundles are: {choices(self.bundles)}.")
        return self.bundles[id].replace(execution=self._execution_of(self.bundles[id].as_product))

    def bundle_of(self, product: str) -> Bundle | None:
        """Return the bundle, as declared, of which a product is a member."""
        return next((bundle for bundle in self.bundles.values() if product in bundle.products), None)

    def build_dbt(self, full_refresh: bool = False) -> Build:
        """Build the dbt project on the current release of each product that it binds.

        Args:
            full_refresh: Whether to rebuild incremental models.

        Returns:
            What the build did.

        Raises:
            DefinitionError: There is no dbt project, or a bound product keeps no releases.
            NoReleaseError: A bound product has no release yet.
            DbtError: The build failed.
        """
        outcome = self.try_dbt(full_refresh=full_refresh)
        outcome.raise_for_status()
        return outcome

    def try_dbt(self, **options: Any) -> Build:
        """Build the dbt project like `build_dbt`, but return the outcome of a failed build too."""
        from dataraft_core.dbt.build import build

        if self.dbt is None:
            raise DefinitionError("The project declares no dbt project.")
        bound = {name: self.product(product.id) for name, product in self.dbt_sources.items()}
        refuse(needs_releases(product.id, "dbt") for product in bound.values() if not product.keeps_releases)
        releases = CurrentReleases()
        sources = {name: releases.of(plan_for(each).first_port) for name, each in bound.items()}
        return build(self.dbt.place, sources, self.dbt.request(**options))

    def affected(self, id: str, diff: ContractDiff) -> list[Affected]:
        """Return whom a change of contract reaches. Every dbt model is taken to read all that dbt is bound to.

        Args:
            id: The product whose contract changes.
            diff: The change, from `diff_contracts`.
        """
        found = affected(id, diff, self.products.values(), self.metrics.values())
        changed = {one.name for one in found if one.kind == "product"}
        if any(change.breaks_consumers for change in diff.changes):
            changed.add(id)
        if bound := [name for name, product in self.dbt_sources.items() if product.id in changed]:
            why = f"is built by dbt, which reads {choices(bound)}"
            built = [name for name, product in self.products.items() if name not in changed and dbt_models(product)]
            found += [Affected("product", name, why) for name in built]
            for metric in self.metrics.values():
                if metric.product_id in built:
                    found.append(Affected("metric", metric.name, f"is measured on {metric.product_id}"))
        return found

    def _execution_of(self, product: Product) -> ExecutionConfig:
        if self.resource:
            return self.resource.execution_of(product)
        own = product.execution or ExecutionConfig()
        return own.replace(lake=own.lake or self.lake, workdir=own.workdir or self.workdir)


def dbt_models(product: Product) -> list[DbtModel]:
    """The models that a product reads, itself or through others."""
    return [part for member in graph(product).values() for part in member.inputs.values() if isinstance(part, DbtModel)]


def load_project(path: str | os.PathLike[str] = "dataraft.yaml") -> Project:
    """Load the products, metrics and dbt project that a file declares. No data is read.

    Args:
        path: A YAML file, a Python file or a module's name.

    Returns:
        The project.

    Raises:
        DefinitionError: Its `problems` are all the mistakes that were found.
    """
    file = Path(canonical(path))
    if file.suffix.lower() in (".yaml", ".yml"):
        return _from_yaml(Reader(read_yaml(path), file))
    if file.suffix == ".py":
        if not file.is_file():
            raise DefinitionError(f"There is no file {path}.")
        return _from_python(path, names_in_file(file).values())
    if all(part.isidentifier() for part in os.fspath(path).split(".")) and not file.is_file():
        return _from_python(path, names_in_module(os.fspath(path), Path.cwd()).values())
    raise DefinitionError(f"{path} is no project. Name a .yaml file, a .py file or a module.")


def _from_yaml(reader: Reader) -> Project:
    # The schema takes a while to build, and a project in Python has no need of it.
    from dataraft_core.config.schema import PROJECT

    with contextlib.suppress(DefinitionError):
        declared = reader.once((), reader.data, PROJECT.validate_python)
    reader.finish()
    products, (dbt, sources) = declared["products"], declared.get("dbt", (None, {}))
    refuse(sharing_problems(declared.get("bundles", {}).values(), products))
    return Project(
        FrozenDict(products),
        FrozenDict(declared.get("metrics", {})),
        dbt,
        FrozenDict({name: products[id] for name, id in sources.items()}),
        declared.get("lake") or reader.path("lake"),
        reader.workdir,
        declared.get("evidence"),
        reader.environment,
        triggers=FrozenDict(reader.triggers),
        alerts=declared.get("alerts", ()),
        bundles=FrozenDict(declared.get("bundles", {})),
        queries=FrozenDict(declared.get("queries", {})),
    )


def _from_python(path: object, values: Iterable[Any]) -> Project:
    """Return the project among a module's top-level values.

    Paths stay as they are in Python, relative to the working directory.
    """
    # Dagster's `Definitions` is a kind of tuple, which refuses to be iterated.
    found: list[Any] = []
    for value in values:
        if type(value) in (list, tuple):
            found += value
        else:
            found.append(value)
    metrics = [item for item in found if isinstance(item, Metric)]
    # A `DbtBinding` is known by its name, since it is defined with Dagster's assets.
    bindings = [item for item in found if type(item).__name__ == "DbtBinding"]
    dbt, sources = None, dict[str, Any]()
    if bindings:
        dbt, sources = bindings[0].project, bindings[0].sources
    bundles = list({id(item): item for item in found if isinstance(item, Bundle)}.values())
    found += [part for bundle in bundles for part in (*bundle.members, *bundle.as_product.upstream)]
    roots = [*found, *(metric.product for metric in metrics), *sources.values()]
    if not (products := graph(*(item for item in roots if isinstance(item, Product)))):
        raise DefinitionError(f"{path} has no Product at its top level.")
    if len(bindings) > 1 or len({metric.name for metric in metrics}) < len(set(map(id, metrics))):
        raise DefinitionError(f"{path} has two metrics of one name, or several dbt bindings. Keep one of each.")
    refuse(sharing_problems(bundles, products))
    resource = _resource(path, found)
    return Project(
        FrozenDict(products),
        FrozenDict({metric.name: metric for metric in metrics}),
        dbt,
        FrozenDict({name: products[getattr(part, "id", part)] for name, part in sources.items()}),
        evidence=resource and resource.evidence,
        resource=resource,
        bundles=FrozenDict({bundle.id: bundle for bundle in bundles}),
        queries=FrozenDict({item.name: item for item in found if isinstance(item, Query)}),
    )


def _resource(path: object, found: list[Any]) -> Any:
    """The resource `dataraft` of a top-level `Definitions`, with its environment variables filled in."""
    declared = (item.resources or {} for item in found if type(item).__name__ == "Definitions")
    resource: Any = next((each["dataraft"] for each in declared if each.get("dataraft")), None)
    if not hasattr(resource, "execution_of"):
        return None
    try:
        with resource.process_config_and_initialize_cm() as ready:
            return ready
    except Exception as error:
        raise DefinitionError(
            f"{path}: the resource dataraft cannot be set up. Set each EnvVar that it uses."
        ) from error
