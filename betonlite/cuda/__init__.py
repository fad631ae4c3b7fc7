"""What betonlite knows of CUDA devices. Nothing here is public."""
