"""The state of all products: what is wrong, and what would put it right."""
