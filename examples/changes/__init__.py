"""Two products that are loaded as changes: from PostgreSQL on a schedule, and from an HTTP API page by page."""
