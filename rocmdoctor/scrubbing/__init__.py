"""Takes secrets, users, hosts and home folders out of everything that is meant for a bug report."""
