"""Input that comes from the caller, and not from a file."""
