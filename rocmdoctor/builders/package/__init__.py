"""Packs programs and their libraries into a package that runs on machines without ROCm."""
