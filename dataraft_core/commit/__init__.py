"""Bringing checked deliveries to their ports, in order and exactly once."""
