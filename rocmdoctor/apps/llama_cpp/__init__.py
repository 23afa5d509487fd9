"""llama.cpp and its Python package."""
