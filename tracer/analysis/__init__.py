"""Answers from a trace: figures as plain data, and their tables."""
