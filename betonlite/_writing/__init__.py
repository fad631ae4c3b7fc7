"""The machinery behind DatasetWriter."""
