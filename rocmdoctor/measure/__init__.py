"""Runs a build of llama.cpp on a model, to check the build's results or to measure its speed."""
