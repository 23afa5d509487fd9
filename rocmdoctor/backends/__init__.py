"""The GPU runtimes that a program can use.

This package is pure. It reads no files and starts no processes. The caller passes in the
environment variables as a value.
"""
