import jsonschema
import pyarrow as pa
import pytest
from support import table

import dataraft_core as dr
from dataraft_core.definition.types import SCALARS


def closed(required, **properties):
    return {"type": "object", "properties": properties, "required": required.split(), "additionalProperties": False}


def many(item):
    return {"type": "array", "items": item}


def when(kinds, then):
    return {"if": {"properties": {"dataType": {"enum": kinds.split()}}}, "then": then}


# What openmetadata-spec demands of the fields that are sent, and what the server adds for columns.
TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
NAME = {"type": "string", "minLength": 1, "maxLength": 256, "pattern": "^((?!::).)*$"}
FULL_NAME = {"type": "string", "minLength": 1, "maxLength": 3072}
KINDS = "STRING BOOLEAN TINYINT SMALLINT INT BIGINT FLOAT DOUBLE DECIMAL DATE TIMESTAMP TIMESTAMPZ BYTES ARRAY STRUCT"
TYPE = {"enum": [*KINDS.split(), "UNKNOWN"]}
COLUMN = closed(
    "name dataType",
    name=NAME,
    displayName=TEXT,
    description=TEXT,
    dataType=TYPE,
    arrayDataType=TYPE,
    dataTypeDisplay=TEXT,
    precision=WHOLE,
    scale=WHOLE,
    ordinalPosition=WHOLE,
    constraint={"enum": ["NULL", "NOT_NULL", "UNIQUE", "PRIMARY_KEY"]},
    children=many({"$ref": "#/properties/columns/items"}),
) | {
    "allOf": [
        when("ARRAY", {"required": ["arrayDataType"], "properties": {"dataTypeDisplay": {"pattern": "^array<"}}}),
        when("STRUCT", {"required": ["children"], "properties": {"dataTypeDisplay": {"pattern": "^struct<"}}}),
    ]
}
END = closed("id type", id={"type": "string", "format": "uuid"}, type=TEXT)
LINKS = closed("", columnsLineage=many(closed("", fromColumns=many(FULL_NAME), toColumn=FULL_NAME)))
CUSTOM = {"const": "CustomDatabase"}
REQUESTS = {
    "services/databaseServices": closed(
        "name serviceType connection",
        name=NAME,
        serviceType=CUSTOM,
        connection=closed("config", config=closed("type sourcePythonClass", type=CUSTOM, sourcePythonClass=TEXT)),
    ),
    "databases": closed("name service", name=NAME, service=FULL_NAME),
    "databaseSchemas": closed("name database", name=NAME, database=FULL_NAME),
    "tables": closed(
        "name columns databaseSchema",
        name=NAME,
        description=TEXT,
        tableType={"const": "Regular"},
        databaseSchema=FULL_NAME,
        columns=many(COLUMN),
        tableConstraints=many(closed("", constraintType={"const": "PRIMARY_KEY"}, columns=many(NAME))),
    ),
    "lineage": closed("edge", edge=closed("fromEntity toEntity", fromEntity=END, toEntity=END, lineageDetails=LINKS)),
}


def written(server):
    """The collections that were written to, each request having been validated."""
    puts = [(path.removeprefix("/api/v1/"), body) for method, path, body in server.requests if method == "PUT"]
    for collection, body in puts:
        jsonschema.validate(body, REQUESTS[collection], format_checker=jsonschema.FormatChecker())
    return [collection for collection, _ in puts]


def orders(server, **changes):
    product = dr.Product("shop.orders", table(id=[1], kg=[5]), outputs="lake", catalogs=dr.OpenMetadata(server.url))
    return product.replace(**changes)


def test_a_graph_becomes_tables_and_column_lineage(server):
    base = orders(server, contract=dr.Contract({"id": "int64", "kg": "int32"}, key="id"), description="a <b> c")
    dr.run(
        dr.Product("sums", base, transform="SELECT id + kg AS total FROM input", outputs="lake", catalogs=base.catalogs)
    )
    assert written(server) == [
        "services/databaseServices",
        "databases",
        "databaseSchemas",
        "tables",
        "tables",
        "lineage",
    ]
    source, target = (
        server.entities["tables", f"dataraft.default.products.{name}"] for name in ('"shop.orders"', "sums")
    )
    assert [(one["name"], one["dataType"], one["constraint"]) for one in source["columns"]] == [
        ("id", "BIGINT", "NOT_NULL"),
        ("kg", "INT", "NOT_NULL"),
    ]
    assert (source["tableConstraints"][0]["columns"], source["description"]) == (["id"], "a &lt;b&gt; c")
    edge = server.bodies("lineage")[0]["edge"]
    assert (edge["fromEntity"]["id"], edge["toEntity"]["id"]) == (source["id"], target["id"])
    assert edge["lineageDetails"]["columnsLineage"] == [
        {
            "fromColumns": [one["fullyQualifiedName"] for one in source["columns"]],
            "toColumn": "dataraft.default.products.sums.total",
        }
    ]


def test_every_type_and_awkward_name_makes_a_valid_request(server):
    kinds = [*SCALARS, "decimal(9,2)", "list<list<int8>>", "list<struct<a: date>>", "struct<b: binary>"]
    schema = dr.Contract({f"c{number}": kind for number, kind in enumerate(kinds)}).schema
    columns = {field.name: pa.nulls(1, field.type) for field in schema} | {
        "tags": pa.nulls(1, pa.map_(pa.string(), pa.int8()))
    }
    columns |= {name: [1] for name in ("a::b", "a:::b", 'a"b', "a_b", "a\nb", "x" * 300, "x" * 301)}
    dr.run(orders(server, source=pa.table(columns), outputs=None))
    assert written(server)[-1] == "tables"
    sent = server.bodies("tables")[0]["columns"]
    assert len({one["name"] for one in sent}) == len(columns)
    assert [one.get("displayName", one["name"]) for one in sent] == list(columns)
    assert [one["dataTypeDisplay"] for one in sent if one["dataType"] == "UNKNOWN"] == ["map<string, int8>"]


def test_a_service_that_exists_is_left_alone(server):
    server.entities["services/databaseServices", "warehouse"] = {"name": "warehouse"}
    dr.run(orders(server, catalogs=dr.OpenMetadata(f"{server.url}/api", service="warehouse")))
    assert written(server) == ["databases", "databaseSchemas", "tables"]


def test_an_upstream_product_that_is_not_in_the_catalog_gets_no_edge(server):
    dr.run(orders(server, id="copy", source=orders(server, catalogs=None)))
    assert written(server)[-1] == "tables"


def test_a_blocked_delivery_changes_nothing(server):
    assert dr.run(orders(server, rules={"never": "kg < 0"}), stop_on_failure=False).status == "blocked"
    assert server.requests == []


def test_an_old_record_that_is_resent_does_not_bring_back_old_columns(server):
    product, server.fault = orders(server), 503
    with pytest.warns(UserWarning):
        dr.run(product)
    server.fault = None
    dr.run(product, data=table(id=[1], kg=[5], gate=["A"]))
    assert dr.resend_catalogs(product) == 0
    assert [len(body["columns"]) for body in server.bodies("tables")] == [3]
