"""wavespan: a tracer for AMD GPUs.

Importing this package loads nothing heavy, since traced programs import it too.
"""
