"""Draw samples, to be looked at."""
