"""Packs programs, with all that they load, into a bundle that runs where no ROCm is installed."""
