"""Judging a delivery by the earlier ones: profiles, what is expected of the next, and the findings."""
