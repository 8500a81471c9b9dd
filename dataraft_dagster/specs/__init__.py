"""From definitions to Dagster's specs. Nothing here reads data or opens a connection."""
