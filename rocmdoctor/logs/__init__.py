"""Turns a log into findings. data/signatures*.toml says what each line of a log means.

A "sign" is a named fact that a log shows, such as "no-device". A "hit" is a line that shows it.
"""
