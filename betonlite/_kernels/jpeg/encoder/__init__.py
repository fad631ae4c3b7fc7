"""A JPEG encoder for RGB images, which makes the seek index as it goes.

It writes just one kind of JPEG: baseline, with 4:2:0 chroma and the standard's tables. All its arithmetic is libjpeg's,
so the bytes are those that Pillow would write. Read scan.py first.
"""
