"""Orders and their lines, as a bundle."""

from support import table

import dataraft_core as dr

ADDS_UP = "(SELECT sum(total) FROM orders) = (SELECT sum(net) FROM lines)"


def close(lake="lake", orders_to=None, lines_to=None, rules=None, sources=(None, None), **options):
    lake = dr.Lake(lake) if isinstance(lake, str) else lake
    month = {"month": "date"} if options.get("partition_by") else {}
    orders = dr.Product(
        "orders",
        sources[0],
        contract=dr.Contract({"id": "int64", "total": "int64", **month}, key="id", allow_extra=True),
        outputs={"lake": lake, **(orders_to or {})},
        **options,
    )
    lines = dr.Product(
        "lines",
        sources[1],
        contract=dr.Contract({"order_id": "int64", "net": "int64", **month}),
        rules={"positive": "net > 0", "known": dr.Reference("order_id", to=orders, on="id")},
        outputs={"lake": lake, **(lines_to or {})},
        **options,
    )
    return dr.Bundle("close", [orders, lines], rules={"adds_up": ADDS_UP} if rules is None else rules)


def delivery(*totals, first=1, month=None):
    """Orders with these totals, and one line for each."""
    ids = list(range(first, first + len(totals)))
    period = {"month": [month] * len(totals)} if month else {}
    return {"orders": table(id=ids, total=totals, **period), "lines": table(order_id=ids, net=totals, **period)}


def sums(releases):
    """What the orders and the lines each add up to."""
    return tuple(sum(releases[id].collect()[name].to_pylist()) for id, name in (("orders", "total"), ("lines", "net")))


def by_member(result):
    return {id: member.status for id, member in result.members.items()}
