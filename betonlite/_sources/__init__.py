"""List the samples in a folder, an archive or a manifest, for `betonlite convert`."""
