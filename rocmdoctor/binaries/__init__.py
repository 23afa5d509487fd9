"""Finds what a program loads, and the GPU code in it, without running it."""
