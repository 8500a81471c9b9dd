"""Building a dbt project on exact releases, and releasing its models."""
