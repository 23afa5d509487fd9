"""Toolchains, the kernel library and its smoke test, llama.cpp, packages."""
