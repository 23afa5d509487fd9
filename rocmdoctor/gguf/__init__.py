"""Reads and checks the header of a GGUF model, without loading the weights."""
