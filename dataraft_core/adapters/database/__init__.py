"""DuckDB, SQLite and PostgreSQL tables, as sources and as targets."""
