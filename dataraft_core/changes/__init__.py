"""Merging a delivery into a table by key: finding its rows there, judging what changes, and writing new files."""
