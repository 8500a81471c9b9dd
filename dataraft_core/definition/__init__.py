"""Frozen values and protocols. Nothing here does I/O."""
