"""Removes secrets, user names, host names and home folders from the text of bug reports."""
