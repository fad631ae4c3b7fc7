"""The peers that do not read .beton files, each set up as its own users would set it up."""
