"""Reads SQLite files, in columns where they are big."""
