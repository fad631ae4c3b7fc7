"""What is to be done to a batch of images, and how the CPU does it."""
