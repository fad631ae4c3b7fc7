"""The only code that knows the layout of a .beton file. docs/format.md specifies it."""
