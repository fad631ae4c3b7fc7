"""Plan pipelines of stages, and run them on threads."""
