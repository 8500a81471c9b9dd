"""Versioned folders of data frames that R reads."""
