"""What a project file may hold. Only what differs from Python is written here; the rest comes from the definitions."""

import contextlib
import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, NotRequired, cast

from pydantic import AfterValidator, GetPydanticSchema, StrictInt, TypeAdapter, ValidationInfo, WrapValidator

from dataraft_core.adapters.catalogs.openlineage import OpenLineage
from dataraft_core.adapters.catalogs.openmetadata import OpenMetadata
from dataraft_core.adapters.database.database import Database
from dataraft_core.adapters.dlt.dlt import Dlt
from dataraft_core.adapters.fixed_width import FixedWidth
from dataraft_core.adapters.rds.rds import Rds
from dataraft_core.adapters.webhook import Webhook
from dataraft_core.api.shorthand import FORMATS, as_source, as_target
from dataraft_core.config.forms import Form, named, one_of, one_or_list, or_text, several
from dataraft_core.config.python import named_object
from dataraft_core.config.reader import Reader
from dataraft_core.config.triggers import TRIGGER, trigger_problems
from dataraft_core.dbt.project import DbtProject
from dataraft_core.definition import sql
from dataraft_core.definition.bundle import Bundle
from dataraft_core.definition.calendar import Calendar
from dataraft_core.definition.changes import Changes
from dataraft_core.definition.contract import Column, Contract
from dataraft_core.definition.each import Each
from dataraft_core.definition.frozen import Text
from dataraft_core.definition.history import History
from dataraft_core.definition.input import Input
from dataraft_core.definition.period import Period, period_of
from dataraft_core.definition.port import ExecutionConfig, Output
from dataraft_core.definition.product import Name, Product
from dataraft_core.definition.retention import Retention
from dataraft_core.definition.rule import Reference, Rule
from dataraft_core.definition.sla import SLA
from dataraft_core.definition.types import declared_type
from dataraft_core.errors import DefinitionError, choices, refuse
from dataraft_core.lake.lake import Lake
from dataraft_core.metrics.metric import Metric, Query


def _text(convert: Callable[[str, Reader], Any]) -> Any:
    """Text that stands for what `convert` makes of it."""
    return Annotated[Text, AfterValidator(lambda text, info: convert(text, info.context))]


def _product(id: str, reader: Reader) -> Product:
    return reader.once(("products", reader.known(id)), reader.section("products")[id], _PRODUCT.validate_python)


def _dbt(reader: Reader) -> tuple[DbtProject, dict[str, str]]:
    return reader.once(("dbt",), reader.data["dbt"], _DBT.validate_python)


def _bare_source(text: str, reader: Reader) -> Any:
    """Another product's id, or else a path."""
    if text in reader.section("products") and reader.building[-1] != ("products", text):
        return _product(text, reader)
    return reader.shared(as_source(reader.path(text)))


def _database_url(url: str, reader: Reader) -> str:
    file = re.fullmatch(r"((?:duckdb|sqlite):///)(?!:memory:)(.+)", url)
    return file[1] + reader.path(file[2]) if file else url


def _python(values: dict[str, Any], reader: Reader) -> Any:
    return named_object(values.pop("python"), values.pop("options", None), reader.folder)


def _column(values: dict[str, Any], _: Reader) -> Column:
    """Build a column. In a column of text, `allowed: [1, true]` means the text that was written."""

    def written(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(written, value))
        return str(value).lower() if isinstance(value, int) else value

    if values["type"] in ("string", "binary"):
        values |= {name: written(values[name]) for name in ("min", "max", "allowed") if name in values}
    return Column(**values)


def _model(values: dict[str, Any], reader: Reader) -> Any:
    if not reader.section("dbt"):
        raise DefinitionError("a dbt model needs the section dbt, which names the project.")
    return _dbt(reader)[0].model(values["dbt_model"])


def _upstream(values: dict[str, Any], _: Reader) -> Product | Input:
    product = values.pop("product")
    return Input(product, **values) if values else product


def _located(kind: type) -> Form:
    """An adapter whose name, in lower case, is the key of its path."""
    key = kind.__name__.lower()
    return Form.of(kind, key, **{key: _Path})


def _port(target: Form) -> Form:
    def build(values: dict[str, Any], reader: Reader) -> Output:
        sla, view, token_key = values.pop("sla", None), values.pop("view", None), values.pop("token_key", None)
        return Output(target.build(values, reader), sla, view=view, token_key=token_key)

    return target.building(build, f"{target.name}Port", sla=_SLA, view=Text, token_key=Text)


def _shared(source: Form) -> Form:
    return source.building(lambda values, reader: reader.shared(source.build(values, reader)))


def _build_product(values: dict[str, Any], reader: Reader) -> Product:
    if "source" in values and "inputs" in values:
        raise DefinitionError("give source for one input, or inputs for several, but not both.")
    keys, execution = reader.building[-1], values.pop("execution", ExecutionConfig())
    execution = execution.replace(workdir=execution.workdir or reader.workdir)
    triggers = reader.triggers[str(keys[-1])] = values.pop("runs", ())
    product = Product(keys[-1], values.pop("inputs", values.pop("source", None)), execution=execution, **values)
    refuse(trigger_problems(product, triggers))
    vars(product)["_defined_at"] = (str(reader.file), reader.document.line(keys))
    return product


def _build_bundle(values: dict[str, Any], reader: Reader) -> Bundle:
    id = str(reader.building[-1][-1])
    triggers = values.pop("runs", ())
    bundle = Bundle(id, **values)
    refuse(trigger_problems(bundle, triggers))
    if started := [member for member in bundle.products if reader.triggers.get(member)]:
        raise DefinitionError(f"its members run with it, so move the runs of {choices(started)} here.")
    reader.triggers[id] = triggers
    return bundle


def _build_dbt(values: dict[str, Any], reader: Reader) -> tuple[DbtProject, dict[str, str]]:
    sources = values.pop("sources", {})
    return _DBT_PROJECT.build(values, reader), sources


def _each(section: str, adapter: TypeAdapter[Any]) -> Any:
    """A section whose parts have names. They may need each other, so the reader builds them, each of them once."""

    def build(data: Any, usual: Callable[[Any], Any], info: ValidationInfo) -> Any:
        if not isinstance(data, dict):
            return usual(data)
        built = {}
        for name in data:
            with contextlib.suppress(DefinitionError):
                built[name] = cast(Reader, info.context).once((section, name), data[name], adapter.validate_python)
        return built

    # Only the JSON Schema needs the parts' form here, and compiling it again would slow every command.
    part = GetPydanticSchema(get_pydantic_json_schema=lambda _, handler: handler(adapter.core_schema))
    return Annotated[dict[Name, Annotated[Any, part]], WrapValidator(build)]


_Path = _text(lambda text, reader: reader.path(text))
_ProductId = _text(_product)
_CALENDAR = Form.of(Calendar, holidays=several(Text), working_days=several(Text)).type
_SLA = Form.of(SLA, calendar=_CALENDAR, within=Text).type
_PERIOD = Form.of(Period, start=Text, end=Text, calendar=_CALENDAR).building(
    lambda values, _: period_of(values),
    every=Literal["hour", "day", "week", "month", "quarter", "year"],
    covers=StrictInt,
    starts_on=Text,
    starts_in=StrictInt,
)
_EACH = Form.of(Each, "each", values=several(Text), sla=named(_SLA), until=named(Text))
_PYTHON = Form(
    "Python",
    "A Python object, as `module:name`. A class, or a function with `options`, is called to make it.",
    {"python": Text, "options": NotRequired[dict[str, Any]]},
    _python,
)

_ADAPTERS = (
    *map(_located, (*FORMATS, FixedWidth, Rds, Lake)),
    Form.of(Database, "database", database=one_of(_PYTHON, text=_text(_database_url), text_is="an address")),
    Form.of(Dlt, "dlt", dlt=one_of(_PYTHON, text=Text, text_is="the name of a destination")),
)
_Source = one_of(
    *map(_shared, _ADAPTERS),
    Form.of(Input, "product", product=_ProductId).building(_upstream, "Upstream"),
    Form("DbtModel", "A model of the dbt project.", {"dbt_model": Text}, _model),
    _PYTHON,
    text=_text(_bare_source),
    text_is="a path or a product's id",
)
_BarePort = _text(lambda text, reader: as_target(reader.path(text)))
_Port = one_of(*map(_port, (*_ADAPTERS, _PYTHON)), text=_BarePort, text_is="a path")

_BareColumn = _text(lambda text, _: Column(declared_type(text)))
_Column = or_text(Form.of(Column).building(_column).type, _BareColumn, "a type, or a mapping with the key type")
_PYTHON_RULE = Form(
    "PythonRule",
    "A rule whose check is a Python function or a quality check, as `module:name`.",
    {**_PYTHON.fields, **Form.of(Rule, without=["check"], inputs=named(_Source)).fields},
    lambda values, reader: Rule(_python(values, reader), **values),
)
_Rule = one_of(
    Form.of(Rule, check=Text, inputs=named(_Source)),
    Form.of(Reference, "reference", to=_Source),
    Form.of(History, "history"),
    _PYTHON_RULE,
    text=_text(lambda text, _: Rule(text)),
    text_is="an SQL condition",
)
_Step = one_of(_PYTHON, text=_text(lambda text, _: sql.query(text).text), text_is="an SQL query")
_Catalog = one_of(Form.of(OpenLineage, "openlineage"), Form.of(OpenMetadata, "openmetadata"), _PYTHON)

_Execution = Form.of(ExecutionConfig, lake=_Path, workdir=_Path).type
_PRODUCT_FIELDS = Form.of(
    Product,
    without=["id"],
    source=_Source,
    transform=several(_Step),
    contract=Form.of(Contract, columns=named(_Column)).type,
    rules=named(_Rule),
    outputs=or_text(named(_Port, Name), _BarePort, "a path, or a mapping from names to ports"),
    partition_by=one_or_list(one_of(_EACH, _PERIOD, text=Text, text_is="a column's name")),
    changes=Form.of(Changes, order_by=several(Text), lag=StrictInt | Text).type,
    retention=Form.of(Retention, releases=Text, rejects=Text, archive=Text).type,
    catalogs=several(_Catalog),
    execution=_Execution,
)
_PRODUCT: TypeAdapter[Product] = TypeAdapter(
    _PRODUCT_FIELDS.building(_build_product, inputs=named(_Source), runs=several(TRIGGER)).type
)
_BUNDLE_FIELDS = Form.of(Bundle, without=["id"], members=several(_ProductId), rules=named(_Rule), execution=_Execution)
_BundleForm = _BUNDLE_FIELDS.building(_build_bundle, runs=several(TRIGGER)).type
_METRIC_FIELDS = Form.of(Metric, without=["name"], product=_ProductId)
_MetricForm = _METRIC_FIELDS.building(lambda values, reader: Metric(reader.building[-1][-1], **values)).type
_QUERY_FIELDS = Form.of(Query, without=["name"])
_QueryForm = _QUERY_FIELDS.building(lambda values, reader: Query(reader.building[-1][-1], **values)).type
_DBT_PROJECT = Form.of(DbtProject, "project", project=_Path, database=_Path, profiles_dir=_Path)
_DbtForm = _DBT_PROJECT.building(_build_dbt, sources=named(_text(lambda id, reader: reader.known(id)))).type
_DBT: TypeAdapter[Any] = TypeAdapter(_DbtForm)

_FILE = Form(
    "DataRaft",
    "A DataRaft project. Relative paths start at this file's folder, and ${NAME} is an environment variable.",
    {
        "version": NotRequired[Literal[1]],
        "workdir": NotRequired[_Path],
        "evidence": NotRequired[_Path],
        "lake": NotRequired[_Path],
        "alerts": NotRequired[several(one_of(Form.of(Webhook, "webhook"), _PYTHON))],
        "products": _each("products", _PRODUCT),
        "bundles": NotRequired[_each("bundles", TypeAdapter(_BundleForm))],
        "metrics": NotRequired[_each("metrics", TypeAdapter(_MetricForm))],
        "queries": NotRequired[_each("queries", TypeAdapter(_QueryForm))],
        "dbt": NotRequired[Annotated[_DbtForm, WrapValidator(lambda _, __, info: _dbt(info.context))]],
    },
    lambda values, _: values,
)
PROJECT: TypeAdapter[dict[str, Any]] = TypeAdapter(_FILE.type)
