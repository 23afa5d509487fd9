"""Says whether a program will run on this GPU, why not, and what makes it."""

__version__ = "0.1.0"
