"""Pair a folder of images with a folder of segmentation masks, for `convert --masks`."""
