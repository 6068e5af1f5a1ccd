"""Images as uint8 arrays: the decoder, the user's own files, and the benchmark data sets."""
