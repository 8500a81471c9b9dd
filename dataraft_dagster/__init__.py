"""DataRaft products as Dagster assets."""
