"""Whether a model fits into the memory of the GPUs and the host."""
