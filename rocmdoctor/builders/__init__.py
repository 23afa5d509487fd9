"""Finds compilers, and builds the kernel library, llama.cpp and packages."""
