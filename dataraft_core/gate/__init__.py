"""The checks: evaluated piece by piece, then combined."""
