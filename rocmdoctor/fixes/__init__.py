"""Chooses fixes, and formats them for a shell, a container or a service. It does no I/O."""
