"""What importers tell the merging of a process's rank."""

RANK_FROM_LABEL = "input.rank_label"
"""A property of a process whose rank a merging tool's label gave. Its own file may give another."""
