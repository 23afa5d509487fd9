"""The kernel library: its build, its binding, and the values that it should give."""
