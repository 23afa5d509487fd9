"""Facts or a log in, findings out. Pure: no files, processes or environment."""
