"""Tools for streams of batches that may not fit in memory: ordering, joining and spilling."""
