"""Delimited text: its dialect, its header, its blocks of whole records, and parsing those on all cores."""
