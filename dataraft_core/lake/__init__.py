"""Immutable releases, stored as standard Delta tables."""
