"""The command line. This is the only part of rocmdoctor that prints or exits."""
