"""The three kinds of place in which a project is built: a DuckDB file, PostgreSQL, and a team's own profile."""
