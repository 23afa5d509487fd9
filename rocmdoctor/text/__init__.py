"""Helpers for wording, shell syntax and version numbers. Nothing here is specific to GPUs."""
