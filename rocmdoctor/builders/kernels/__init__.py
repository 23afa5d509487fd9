"""Compiles and calls the kernel library, and computes the results that it should give."""
