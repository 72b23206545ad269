"""Each record kind, defined once, and the `Trace` that every reader yields and writer takes."""
