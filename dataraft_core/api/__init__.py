"""The verbs that users call. Shorthands become adapters here."""
