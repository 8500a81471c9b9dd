"""Erasing a person from every place that DataRaft has written."""
