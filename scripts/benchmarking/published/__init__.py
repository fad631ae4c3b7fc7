"""Whole published recipes: betonlite as the examples set it up, against the loader of each recipe's own."""
