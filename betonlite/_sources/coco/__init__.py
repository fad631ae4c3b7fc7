"""Find the samples in COCO's JSON, which lists images, their objects, and the objects' categories.

`document` parses the file, and `lister` makes a sample of each image. The annotations stay packed until the writer's
workers give them to the field in `objects`, which checks them and has `segmentations` make their masks.
"""
