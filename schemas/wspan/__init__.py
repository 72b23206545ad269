"""The `.wspan` format, as docs/capture-format.md describes it."""
