"""NVIDIA's CUDA runtime."""
