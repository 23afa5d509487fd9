"""Reads facts about the machine. Each source of facts has its own file."""
