"""Files on a disk or in an object store: atomic writes, versioned records and locks."""
