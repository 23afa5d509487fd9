"""Turns facts into a verdict. This code reads no file or environment, and starts no process."""
