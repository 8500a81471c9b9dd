"""What happens when a product's step runs."""
