"""The servers that are told about runs: OpenLineage and OpenMetadata."""
