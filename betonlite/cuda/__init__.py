"""The GPU path. Nothing here is public, and CuPy and nvJPEG are loaded only when a GPU is asked for."""
