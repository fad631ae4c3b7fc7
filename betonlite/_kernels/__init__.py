"""Numba code. It knows nothing of files, fields or torch."""
