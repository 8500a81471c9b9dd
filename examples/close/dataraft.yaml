products:
  orders:
    source: inbox/orders_{business_date:%Y%m}.csv
    contract:
      version: "1.0"
      key: id
      columns: {id: int64, booked_on: date, customer: string, email: string, country: string, total: "decimal(12,2)"}
    partition_by: {column: booked_on, every: month, start: 2026-04}
    outputs:
      lake: {lake: lake, sla: {available_by: "18:00", working_days_after: 3, timezone: Europe/Berlin}}
      warehouse: {database: "duckdb:///warehouse.duckdb", table: orders}
      partner:
        csv: outbox/orders_{business_date:%Y%m}.csv
        view: SELECT id, booked_on, total FROM input WHERE country = 'DE'
  lines:
    source: inbox/lines_{business_date:%Y%m}.csv
    contract:
      version: "1.0"
      key: [order_id, position]
      columns: {order_id: int64, position: int32, booked_on: date, article: string, net: "decimal(12,2)"}
    rules:
      known_order: {reference: order_id, to: orders, on: id}
      as_sent:
        check: sum(net) = (SELECT total FROM control)
        inputs: {control: "inbox/control_{business_date:%Y%m}.csv"}
    partition_by: {column: booked_on, every: month, start: 2026-04}
    outputs:
      lake: lake
      warehouse: {database: "duckdb:///warehouse.duckdb", table: lines}
bundles:
  close:
    members: [orders, lines]
    rules:
      adds_up: (SELECT sum(total) FROM orders) = (SELECT sum(net) FROM lines)
    runs: on_arrival
metrics:
  revenue: {expression: sum(net), product: lines, time: booked_on, kind: flow, approved_by: team:finance}
