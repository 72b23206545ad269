"""Converts or sends every run below a folder, in parallel, doing only what is not done yet."""
