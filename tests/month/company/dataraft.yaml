products:
  sales:
    source: ${SHARED}/inbox/sales_{business_date}.csv
    contract:
      version: "1.0"
      key: id
      columns: {id: int64, day: date, customer: int64, buyer: string, amount: "decimal(9,2)"}
    rules:
      usual: {history: block}
      known_customer: {reference: customer, to: customers, on: id}
    partition_by: {column: day, start: 2026-05-01, calendar: {country: DE}}
    outputs:
      lake: {lake: "${SHARED}/lake", sla: {available_by: "08:00", working_days_after: 1}}
      warehouse: {database: "${DATABASE}", table: sales}
      partner:
        csv: ${SHARED}/outbox/sales_{business_date}.csv
        view: SELECT id, day, amount FROM input
  customers:
    source: {database: "${DATABASE}", table: shop_customers}
    contract: {version: "1.0", key: id, columns: {id: int64, region: string, updated_at: timestamptz}}
    changes: {order_by: updated_at}
    outputs: {lake: {lake: "${SHARED}/lake"}}
    runs: {schedule: "0 * * * *"}
  invoices:
    source: ${SHARED}/inbox/invoices_{business_date:%Y%m}.csv
    contract: {version: "1.0", key: id, columns: {id: int64, day: date, total: "decimal(12,2)"}}
    partition_by: {column: day, every: month, start: 2026-05}
    outputs: {lake: {lake: "${SHARED}/lake"}}
  lines:
    source: {csv: "${SHARED}/inbox/lines_{business_date:%Y%m}.csv", footer: 1}
    contract: {version: "1.0", columns: {invoice: int64, day: date, net: "decimal(12,2)"}}
    rules:
      as_sent: sum(net) = (SELECT c3::DECIMAL(12,2) FROM footer)
    partition_by: {column: day, every: month, start: 2026-05}
    outputs: {lake: {lake: "${SHARED}/lake"}}
  regions:
    source: {dbt_model: by_region}
    contract: {version: "1.0", key: region, columns: {region: string, amount: "decimal(38,2)"}}
    outputs: {lake: {lake: "${SHARED}/lake"}}
bundles:
  close:
    members: [invoices, lines]
    rules:
      adds_up: (SELECT sum(total) FROM invoices) = (SELECT sum(net) FROM lines)
metrics:
  revenue: {expression: sum(amount), product: sales, time: day, kind: flow, approved_by: team:finance}
dbt:
  project: analytics
  database: analytics.duckdb
  sources: {raw.sales: sales, raw.customers: customers}
