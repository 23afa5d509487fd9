"""Runs the kernel library on each device in a child process, and explains any failure."""
