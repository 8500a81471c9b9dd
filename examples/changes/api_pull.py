"""Pages through an HTTP API from the cursor on. Run it with `python -m examples.changes.api_pull`."""

import json
import tempfile
from collections.abc import Iterator
from typing import Any
from urllib.request import urlopen

import dataraft_core as dr
from examples.changes.ticket_api import Tickets, serving


def tickets_product(address: str, folder: str) -> dr.Product:
    def pages(cursor: int | None) -> Iterator[list[dict[str, Any]]]:
        # Paging by revision, unlike paging by number, skips no row when another changes meanwhile.
        after = cursor or 0
        while True:
            with urlopen(f"{address}?after={after}", timeout=30) as answer:
                page = json.load(answer)
            if not page:
                return
            yield page
            after = page[-1]["revision"]

    columns = {"id": "int64", "revision": "int64", "subject": "string", "due": dr.Column("date", required=False)}
    return dr.Product(
        "tickets",
        pages,
        contract=dr.Contract(columns, key="id"),
        # This API hands out revisions in the order of its commits, so nothing need be read twice.
        changes=dr.Changes(order_by="revision", deleted="removed", lag=0),
        outputs={"lake": f"{folder}/lake", "export": f"{folder}/tickets.csv"},
        execution=dr.ExecutionConfig(workdir=f"{folder}/work"),
    )


def main() -> None:
    tickets = Tickets()
    for id in range(250):
        tickets.save(id, subject=f"Ticket {id}")
    with serving(tickets) as address, tempfile.TemporaryDirectory() as folder:
        product = tickets_product(address, folder)
        print(dr.run(product), end="\n\n")

        tickets.save(7, subject="Printer on fire", due="2026-05-04")
        tickets.save(8, removed=True)
        tickets.save(250, subject="Ticket 250")
        print(dr.run(product), end="\n\n")
        print(dr.run(product))


if __name__ == "__main__":
    main()
