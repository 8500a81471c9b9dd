from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest

import dataraft_core as dr

COLUMNS = {
    "day": "date",
    "shop": dr.Column("string", required=False),
    "till": "int32",
    "amount": "decimal(18,2)",
    "kg": dr.Column("float64", required=False),
}
DAYS = {
    "2026-05-01": [("north", 1, "0.10", 0.1), ("south", 2, "0.20", 0.2)],
    "2026-05-02": [("north", 3, "9007199254740993.01", 0.3), (None, 3, "1.00", None)],
    "2026-05-03": [("o'hare", 1, "-5.00", float("nan"))],
}


@pytest.fixture
def sales(lake):
    return dr.Product(
        "sales",
        contract=dr.Contract(COLUMNS),
        rules={"positive": "amount > 0"},
        partition_by=dr.Daily("day", start="2026-05-01"),
        outputs=lake,
    )


@pytest.fixture
def deliver(sales):
    def deliver(day, rows, product=sales):
        records = [
            dict(zip(COLUMNS, (date.fromisoformat(day), shop, till, Decimal(amount), kg), strict=True))
            for shop, till, amount, kg in rows
        ]
        data = pa.Table.from_pylist(records, product.contract.schema)
        digest = dr.check(product, data=data, business_date=day).digest
        waiver = dr.Waiver("positive", digest=digest, by="team:ops", reason="a refund")
        return dr.run(product, data=data, business_date=day, waiver=waiver).release

    return deliver


@pytest.fixture
def release(deliver):
    """Three days, the last of them under a waiver."""
    return [deliver(day, rows) for day, rows in DAYS.items()][-1]


@pytest.fixture
def revenue(sales):
    return dr.Metric(
        "revenue",
        "sum(amount)",
        sales,
        dimensions=["shop", "till"],
        time="day",
        kind="flow",
        approved_by="team:finance",
    )
