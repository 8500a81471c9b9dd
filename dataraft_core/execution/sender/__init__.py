"""The report for the person who sent a delivery: its problems by cause, what has been fixed, and its files."""
