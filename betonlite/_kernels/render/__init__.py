"""Crop, resize, flip and normalise images into a batch.

Start at batch.py. For each crop it works out the filter weights (taps.py), and hands over to from_raw.py or
from_jpeg.py. Those resize a *band* of 16 output rows at a time (resize.py), and write it to the batch (store.py).

shrink.py is apart from those, and serves the writer.
"""
