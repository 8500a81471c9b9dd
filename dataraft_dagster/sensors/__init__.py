"""Sensors for new files, new releases and SLAs."""
