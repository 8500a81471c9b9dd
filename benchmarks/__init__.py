"""DataRaft beside its peers. `python -m benchmarks --help` lists the options, and docs/performance.md the method."""
