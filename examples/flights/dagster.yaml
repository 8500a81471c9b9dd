telemetry:
  enabled: false
concurrency:
  runs:
    max_concurrent_runs: 4
