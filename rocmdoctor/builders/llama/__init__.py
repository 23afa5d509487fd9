"""Builds llama.cpp and llama-cpp-python."""
