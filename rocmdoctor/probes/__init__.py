"""Reads the machine, one file per source."""
