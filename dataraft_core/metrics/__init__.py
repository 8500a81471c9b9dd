"""Figures that are measured on one release, and reports that freeze them."""
