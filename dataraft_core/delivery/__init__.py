"""One snapshot of rows in pieces, exact conversion between types, and SQL over pieces."""
