"""The command line: parse, call, render. Nothing else prints or exits."""
