"""A process's metrics: its readings, and the figures that sum up its kernels, ranges and losses."""
