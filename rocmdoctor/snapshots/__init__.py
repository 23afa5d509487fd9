"""Writes and reads snapshots, which are a machine's facts in a JSON file."""
