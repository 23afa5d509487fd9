"""The sources of facts that only Linux has, one in each file."""
