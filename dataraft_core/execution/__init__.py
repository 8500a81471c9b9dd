"""The executor, which joins plan, prepare and commit, and what it reports: events, results and evidence."""
