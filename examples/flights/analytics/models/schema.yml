version: 2

sources:
  - name: raw
    tables:
      - name: flights

models:
  - name: daily_delays
    description: Flights and mean arrival delay, by date and carrier.
    columns:
      - name: flight_date
        data_tests: [not_null]
      - name: carrier
        data_tests: [not_null]
