"""Finds the program that the user means, and starts it."""
