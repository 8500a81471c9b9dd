"""Showing products as tables in OpenMetadata, through its REST API."""

import re
import zlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from html import escape
from typing import Any
from urllib.parse import quote

import pyarrow as pa

from dataraft_core.adapters.catalogs.http import HttpCatalog
from dataraft_core.definition.frozen import definition
from dataraft_core.definition.product import Name
from dataraft_core.definition.types import arrow_type, type_name
from dataraft_core.errors import DefinitionError

Entity = Mapping[str, Any]

_TYPES = {
    "string": "STRING",
    "bool": "BOOLEAN",
    "int8": "TINYINT",
    "int16": "SMALLINT",
    "int32": "INT",
    "int64": "BIGINT",
    "float32": "FLOAT",
    "float64": "DOUBLE",
    "decimal": "DECIMAL",
    "date": "DATE",
    "timestamp": "TIMESTAMP",
    "timestamptz": "TIMESTAMPZ",
    "binary": "BYTES",
    "list": "ARRAY",
    "struct": "STRUCT",
}
_INVALID_IN_NAME = re.compile(r'::|["\r\n]')
_LONGEST_NAME = 256


@definition
class OpenMetadata(HttpCatalog):
    """Keeps the table `<service>.<database>.<schema>.<product id>`, its columns and its lineage up to date.

    The service, the database and the schema are created if they are absent. It needs the extra `catalogs`.

    Args:
        url: The server, with no user or query. Redirects are not followed.
        token: Sent as a bearer token, and never shown or stored.
        timeout: Seconds for each request.
        service: The database service in which the tables go.
        database: The database in that service.
        schema: The schema in that database.

    Raises:
        DefinitionError: An option is invalid.
    """

    _: KW_ONLY
    service: Name = "dataraft"
    database: Name = "default"
    schema: Name = "products"

    def publish(self, record: Mapping[str, Any]) -> None:
        """Update the product's table and its lineage, if this is the latest delivery that reached the first port.

        Args:
            record: The run's evidence record.

        Raises:
            BackendError: The server is unavailable.
            DataRaftError: The server refused a request.
        """
        first = next(iter(record["ports"].values()), {"status": record["status"]})
        if first["status"] not in ("published", "completed") or record.get("overtaken") or not record["columns"]:
            return
        with self._session() as session:
            api = _Api(session, self.url.rstrip("/").removesuffix("/api/v1").removesuffix("/api"), self.timeout)
            self._prepare(api)
            table = api.put("tables", {"databaseSchema": self._within(), **_table(record)})
            for product, columns in _upstream(record).items():
                if source := api.find("tables", self._within(product)):
                    api.put("lineage", {"edge": _edge(source, table, columns)})

    def _prepare(self, api: "_Api") -> None:
        """Create what is absent. Putting a service that exists would replace its connection."""
        if api.find("databaseSchemas", self._within()):
            return
        service, database = _qualified(self.service), _qualified(self.service, self.database)
        if not api.find("services/databaseServices", service):
            connection = {"config": {"type": "CustomDatabase", "sourcePythonClass": ""}}
            body = {"name": self.service, "serviceType": "CustomDatabase", "connection": connection}
            api.put("services/databaseServices", body)
        if not api.find("databases", database):
            api.put("databases", {"name": self.database, "service": service})
        api.put("databaseSchemas", {"name": self.schema, "database": database})

    def _within(self, *names: str) -> str:
        return _qualified(self.service, self.database, self.schema, *names)


@dataclass(frozen=True)
class _Api:
    session: Any
    server: str
    timeout: float

    def find(self, collection: str, name: str) -> Entity | None:
        url = f"{self.server}/api/v1/{collection}/name/{quote(name, safe='')}"
        answer = self.session.get(url, timeout=self.timeout)
        return None if answer.status_code == 404 else self._entity(answer)

    def put(self, collection: str, body: Entity) -> Entity:
        return self._entity(self.session.put(f"{self.server}/api/v1/{collection}", json=body, timeout=self.timeout))

    def _entity(self, answer: Any) -> Entity:
        answer.raise_for_status()
        return answer.json() if answer.content else {}


def _table(record: Mapping[str, Any]) -> Entity:
    contract = record["contract"] or {"columns": {}, "key": []}
    columns = []
    for position, column in enumerate(record["columns"], 1):
        promises = contract["columns"].get(column["name"], {})
        found = {**_column(column["name"], column["type"]), "ordinalPosition": position, "constraint": "NULL"}
        if promises.get("required"):
            found["constraint"] = "NOT_NULL"
        elif promises.get("unique"):
            found["constraint"] = "UNIQUE"
        columns.append(found | _description(column))
    table = {"name": record["product"], "tableType": "Regular", "columns": columns, **_description(record)}
    if contract["key"]:
        table["tableConstraints"] = [{"constraintType": "PRIMARY_KEY", "columns": list(map(_name, contract["key"]))}]
    return table


def _description(subject: Mapping[str, Any]) -> dict[str, str]:
    """Return the description, if there is one. It is escaped, since it is shown as Markdown, which may hold HTML."""
    return {"description": escape(subject["description"], quote=False)} if subject["description"] else {}


def _column(name: str, kind: str) -> dict[str, Any]:
    found = {"name": _name(name), "dataType": "UNKNOWN", "dataTypeDisplay": kind}
    if found["name"] != name:
        found["displayName"] = name
    try:
        return found | _typed(arrow_type(kind))
    except DefinitionError:
        return found


def _typed(arrow: pa.DataType) -> dict[str, Any]:
    kind = type_name(arrow)
    found = {"dataType": _TYPES[re.split(r"[(<]", kind)[0]], "dataTypeDisplay": kind}
    if pa.types.is_decimal(arrow):
        return found | {"precision": arrow.precision, "scale": arrow.scale}
    if pa.types.is_struct(arrow):
        return found | {"children": [_column(field.name, type_name(field.type)) for field in arrow]}
    if pa.types.is_list(arrow):
        item = _typed(arrow.value_type)
        if "children" in item:
            found["children"] = item["children"]
        return found | {"arrayDataType": item["dataType"], "dataTypeDisplay": f"array<{item['dataTypeDisplay']}>"}
    return found


def _upstream(record: Mapping[str, Any]) -> dict[str, dict[str, list[str]]]:
    """Find, for each product that was read or referred to, the columns of it that make each of this one's."""
    products = {label: read["product"] for label, read in record["inputs"].items() if read.get("product")}
    found: dict[str, dict[str, list[str]]] = {product: defaultdict(list) for product in products.values()}
    for column, origins in record["column_lineage"].items():
        for label, name in origins:
            if label in products:
                found[products[label]][column].append(name)
    return {product: columns for product, columns in found.items() if product != record["product"]}


def _edge(source: Entity, table: Entity, columns: Mapping[str, list[str]]) -> Entity:
    """Link two tables. Columns go by the full names that the server gave them, so no unknown one is mentioned."""
    theirs = {column["name"]: column["fullyQualifiedName"] for column in source["columns"]}
    ours = {column["name"]: column["fullyQualifiedName"] for column in table["columns"]}
    links = []
    for column, names in columns.items():
        if known := [theirs[name] for name in dict.fromkeys(map(_name, names)) if name in theirs]:
            links.append({"fromColumns": known, "toColumn": ours[_name(column)]})
    ends = {"fromEntity": {"id": source["id"], "type": "table"}, "toEntity": {"id": table["id"], "type": "table"}}
    return ends | {"lineageDetails": {"columnsLineage": links}}


def _name(column: str) -> str:
    """Return a name that the server takes. One that had to change gets a hash, so that no two become the same."""
    if 0 < len(column) <= _LONGEST_NAME and not _INVALID_IN_NAME.search(column):
        return column
    return f"{_INVALID_IN_NAME.sub('_', column)[:200]}_{zlib.crc32(column.encode()):08x}"


def _qualified(*names: str) -> str:
    return ".".join(f'"{name}"' if "." in name else name for name in names)
