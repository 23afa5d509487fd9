"""Finds the program that the user means, and gathers all the facts about its launch."""
