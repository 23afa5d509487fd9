"""The types of what --json prints, and the functions that fill them.

Scripts rely on these fields: add fields, but never change or remove one. scripts/generate.py
writes the JSON Schemas from these types.
"""
