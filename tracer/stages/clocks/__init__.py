"""Puts all processes on one clock, and gives that clock a wall time."""
