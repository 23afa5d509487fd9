"""AMD's HIP runtime."""
