"""Workbooks, as sources and as targets."""
