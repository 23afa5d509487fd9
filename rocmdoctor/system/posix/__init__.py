"""The modules of rocmdoctor.system for Linux and other POSIX systems."""
