"""What HIP or CUDA will do, and the least change that makes it work. Pure."""
