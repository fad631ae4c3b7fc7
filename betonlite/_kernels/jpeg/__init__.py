"""The JPEG decoder, the seek index through which it enters a stream midway, and the writer's encoder.

These are JPEG's own terms:

- A *component* is one channel: luma (Y), or one of the two chroma channels (Cb and Cr), which may have half the size.
- A *block* is 8x8 values of one component, stored as 64 frequency *coefficients* in zigzag order. The first is the *DC*
  coefficient, and the other 63 are *AC*.
- An *MCU* (minimum coded unit) is the blocks of all components for one patch of 8 or 16 pixels each way.
- The *scan* is the Huffman-coded stream of all MCUs, row by row. A *symbol* in it gives one coefficient, and the number
  of zeros before it.
- A DC coefficient is coded as its difference from the component's previous one, which is called the *predictor*.
- A *marker* is 0xFF and a code. A 0xFF that belongs to the scan is followed by a *stuffed* zero, to tell it from one.
  A *restart marker* may stand after every so many MCUs. It sets the predictors to zero.

These are ours:

- A *checkpoint* of the seek index holds a bit offset and the predictors there, which is all that decoding needs.
- A *segment* is the stretch of MCUs between two checkpoints. It lies within one row.
- A *lane* decodes one segment at a time. One thread works on four lanes in turn.
- A *run* is the MCUs that a lane decodes without a stop: its segment, or the part of it up to a restart marker.
- A *step* is what a lane does with one look-up: usually one symbol, or a few short ones.
- A *plane* holds the decoded levels of luma, or those of both chroma components.
- A *scout* walks one part of a scan, without knowing at first where its blocks start, to help make the seek index.

To follow a JPEG through the decoder, read header.py, entropy.py, lanes.py with steps.py, planes.py and idct.py in that
order. For the making of an index, read seek_index.py, and then indexer.py and block_finder.py.
"""
