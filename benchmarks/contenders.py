"""Each library doing the same job, written the fastest way that it documents.

A contender is built from the product outside the timing. Calling it with the data, and a destination or None, checks
the data, publishes it unless a check blocks, and returns how many rows broke each check.
"""

import functools
from collections import Counter
from pathlib import Path

import pyarrow as pa

import dataraft_core as dr


def dataraft(product):
    def run(data, destination):
        if destination:
            result = dr.run(
                product, data, lake=destination / "lake", execution=dr.ExecutionConfig(workdir=destination / "work")
            )
        else:
            result = dr.check(product, data)
        return {name: check.failed for name, check in result.checks.items()}

    return run


def pandera_schema(product):
    import pandera.polars as pandera

    rules = _polars_rules(product)
    columns = {
        name: _pandera_column(pandera, name, column, _polars_type(column))
        for name, column in product.contract.columns.items()
    }
    checks = [
        pandera.Check(lambda data, rule=rule: data.lazyframe.select(rule), name=name) for name, rule in rules.items()
    ]
    return pandera.DataFrameSchema(columns, checks=checks, unique=list(product.contract.key), strict=True)


def pandera_polars(product):
    import pandera.polars as pandera
    import polars as pl

    schema, rules = pandera_schema(product), _polars_rules(product)

    def run(data, destination):
        frame, counts = _polars_frame(data, product).collect(), {}
        try:
            schema.validate(frame, lazy=True)
        except pandera.errors.SchemaErrors as errors:
            counts = _pandera_counts(errors)
        if destination:
            if sieves := [rules[name] for name in _sieves(product) if counts.get(name)]:
                keep = frame.select(pl.all_horizontal(sieves)).to_series()
                frame, rejected = frame.filter(keep), frame.filter(~keep)
                rejected.write_parquet(destination / "rejected.parquet")
            frame.write_delta(destination / "lake")
        return counts

    return run


def pandera_pandas(product):
    import pandera.pandas as pandera

    known = product.rules["known_customer"].to["id"].to_numpy()
    rules = {
        "ships_later": lambda rows: ~(rows.shipped < rows.ordered),
        "total_in_range": lambda rows: ~(rows.total > rows.price * rows.quantity),
        "known_customer": lambda rows: rows.customer_id.isin(known),
    }
    kinds = {"string": str, "date": "datetime64[ms]"}
    columns = {
        name: _pandera_column(pandera, name, c, kinds.get(c.type, c.type))
        for name, c in product.contract.columns.items()
    }
    checks = [pandera.Check(rule, name=name) for name, rule in rules.items()]
    schema = pandera.DataFrameSchema(columns, checks=checks, unique=list(product.contract.key), strict=True)

    def run(data, destination):
        schema.validate(data, lazy=True, inplace=True)
        return {}

    return run


def dataframely(product):
    import dataframely as dy

    kinds = {"string": dy.String, "date": dy.Date, "timestamptz": functools.partial(dy.Datetime, time_zone="UTC")}
    members = {}
    for name, column in product.contract.columns.items():
        options = {"min": column.min, "max": column.max, "regex": column.pattern and f"^(?:{column.pattern})$"}
        options = {option: value for option, value in options.items() if value is not None}
        if column.allowed:
            options["check"] = {"allowed": lambda values, allowed=column.allowed: values.is_in(allowed)}
        kind = kinds.get(column.type) or getattr(dy, column.type.capitalize())
        members[name] = kind(nullable=not column.required, primary_key=name in product.contract.key, **options)
    members |= {name: dy.rule()(lambda cls, rule=rule: rule) for name, rule in _polars_rules(product).items()}
    schema = type(dy.Schema)("Table", (dy.Schema,), members)
    names = {"nullability": "not_null", "regex": "pattern", "check__allowed": "allowed"}

    def ours(rule):
        column, _, kind = rule.partition("|")
        return f"{names.get(kind, kind)}:{column}" if kind else "unique_key" if rule == "primary_key" else rule

    def run(data, destination):
        frame = _polars_frame(data, product).collect()
        good, failure = schema.filter(frame)
        if destination:
            if _sieves(product):
                failure.write_parquet(destination / "rejected.parquet")
            (good if _sieves(product) else frame).write_delta(destination / "lake")
        return {ours(rule): count for rule, count in failure.counts().items()}

    return run


def polars_script(product):
    """All checks in one query, with no library around it."""
    import polars as pl

    broken = {name: ~rule for name, rule in _polars_rules(product).items()}
    for name, column in product.contract.columns.items():
        value = pl.col(name)
        broken |= {f"not_null:{name}": value.is_null()} if column.required else {}
        broken |= {f"min:{name}": value < column.min} if column.min is not None else {}
        broken |= {f"max:{name}": value > column.max} if column.max is not None else {}
        broken |= {f"allowed:{name}": ~value.is_in(column.allowed)} if column.allowed else {}
        broken |= {f"pattern:{name}": ~value.str.contains(f"^(?:{column.pattern})$")} if column.pattern else {}
    key = pl.struct(product.contract.key) if len(product.contract.key) > 1 else pl.col(product.contract.key[0])
    totals = {name: flags.sum() for name, flags in broken.items()} | {"unique_key": pl.len() - key.n_unique()}

    def run(data, destination):
        rows = _polars_frame(data, product)
        if destination:
            rows = rows.collect().lazy()
        counts = rows.select(**totals).collect().row(0, named=True)
        if counts["unique_key"]:
            counts["unique_key"] = rows.select(key.is_duplicated().sum()).collect().item()
        if destination:
            if sieves := [broken[name] for name in _sieves(product) if counts[name]]:
                rows.filter(pl.any_horizontal(sieves)).sink_parquet(destination / "rejected.parquet")
                rows = rows.remove(pl.any_horizontal(sieves))
            rows.collect().write_delta(destination / "lake")
        return counts

    return run


def duckdb_queries(product):
    import deltalake
    import duckdb

    connection, conditions = duckdb.connect(), {}
    connection.execute("SET enable_progress_bar = false")
    for name, column in product.contract.columns.items():
        conditions |= {f"not_null:{name}": f"{name} IS NULL"} if column.required else {}
        conditions |= {f"min:{name}": f"{name} < {column.min}"} if column.min is not None else {}
        conditions |= {f"max:{name}": f"{name} > {column.max}"} if column.max is not None else {}
        conditions |= {f"allowed:{name}": f"{name} NOT IN {tuple(column.allowed)}"} if column.allowed else {}
        conditions |= (
            {f"pattern:{name}": f"NOT regexp_full_match({name}, '{column.pattern}')"} if column.pattern else {}
        )
    for name, rule in product.rules.items():
        if isinstance(rule, dr.Reference):
            connection.from_arrow(rule.to).create(name)
        conditions[name] = (
            f"{rule.columns[0]} NOT IN (FROM {name})" if isinstance(rule, dr.Reference) else f"NOT ({rule.check})"
        )
    totals = [f"count(*) FILTER ({condition})" for condition in conditions.values()]
    groups = f"SELECT count(*) AS n FROM input GROUP BY {', '.join(product.contract.key)} HAVING n > 1"
    query = f"SELECT {', '.join(totals)}, (SELECT coalesce(sum(n), 0) FROM ({groups})) FROM input"
    rejected = " OR ".join(f"({conditions[name]}) IS TRUE" for name in _sieves(product)) or "false"

    def run(data, destination):
        if isinstance(data, pa.Table):
            connection.register("input", data)
        elif data.suffix == ".csv":
            types = {
                name: column.type.replace("float64", "double") for name, column in product.contract.columns.items()
            }
            connection.execute("CREATE OR REPLACE TABLE input AS FROM read_csv(?, types = ?)", [str(data), types])
        else:
            connection.read_parquet(_pattern(data)).create_view("input")
        counts = dict(zip([*conditions, "unique_key"], connection.sql(query).fetchall()[0], strict=True))
        if destination:
            if _sieves(product):
                connection.sql(f"FROM input WHERE {rejected}").write_parquet(str(destination / "rejected.parquet"))
            deltalake.write_deltalake(
                destination / "lake", connection.sql(f"FROM input WHERE NOT ({rejected})").to_arrow_reader()
            )
        return counts

    return run


CONTENDERS = {
    "dataraft": dataraft,
    "pandera": pandera_polars,
    "dataframely": dataframely,
    "duckdb": duckdb_queries,
    "pandera on pandas": pandera_pandas,
    "script": polars_script,
}


def _sieves(product):
    return [name for name, rule in product.rules.items() if rule.action == "quarantine"]


def _pattern(path: Path) -> str:
    return str(path / "*.parquet" if path.is_dir() else path)


def _polars_type(column):
    import polars as pl

    return pl.from_arrow(pa.array([], column.arrow_type)).dtype


def polars_types(product):
    return {name: _polars_type(column) for name, column in product.contract.columns.items()}


def _polars_frame(data, product):
    import polars as pl

    if isinstance(data, pa.Table):
        return pl.from_arrow(data, rechunk=False).lazy()
    if data.suffix == ".csv":
        return pl.scan_csv(data, schema=polars_types(product))
    return pl.scan_parquet(_pattern(data)).cast(polars_types(product))


def _polars_rules(product):
    import polars as pl

    def expression(rule):
        if isinstance(rule, dr.Reference):
            return pl.col(rule.columns[0]).is_in(pl.from_arrow(rule.to).to_series().implode())
        return pl.sql_expr(rule.check)

    return {name: expression(rule).fill_null(True) for name, rule in product.rules.items()}


def _pandera_column(pandera, name, column, kind):
    declared = {
        "min": (pandera.Check.ge, column.min),
        "max": (pandera.Check.le, column.max),
        "allowed": (pandera.Check.isin, column.allowed),
        "pattern": (pandera.Check.str_matches, column.pattern and f"^(?:{column.pattern})$"),
    }
    checks = [make(value, error=f"{label}:{name}") for label, (make, value) in declared.items() if value is not None]
    return pandera.Column(kind, checks, nullable=not column.required)


def _pandera_counts(errors):
    counts = Counter()
    for error in errors.schema_errors:
        named = {"not_nullable": f"not_null:{error.schema.name}", "multiple_fields_uniqueness": "unique_key"}
        name = named.get(error.check) if isinstance(error.check, str) else error.check.error or error.check.name
        counts[name] += len(error.failure_cases)
    return counts
