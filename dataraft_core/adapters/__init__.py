"""Files, databases and catalogs, each behind a protocol."""
