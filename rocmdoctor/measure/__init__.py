"""Runs a build of llama.cpp on a model, to check its answers or to time it."""
