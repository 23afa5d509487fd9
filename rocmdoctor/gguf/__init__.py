"""Reads a model's header, never its weights."""
