"""List the samples in a folder, an archive, a manifest, a table or COCO's JSON, for `betonlite convert`.

`finding.list_source` tells what kind of source the user named, and calls on `folders`, `archives`, `manifests`,
`tables`, `coco` or `masks`. Each returns a `listing.Listing`, which `report` prints. No image is decoded here: a
listing only says where each one is, for the writer's workers.
"""
