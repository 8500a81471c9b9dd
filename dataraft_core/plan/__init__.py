"""What a run will do: a product with its shorthands, overrides and bindings resolved once, and validated."""
