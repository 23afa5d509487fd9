"""A log in, findings out. What each line means is in data/signatures*.toml."""
