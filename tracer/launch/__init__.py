"""Starting, controlling and looking after traced programs.

Nothing here imports NumPy or Arrow at import time: `record` starts its program first.
"""
