"""What changed definitions would do to production, found out in a scratch lake."""
