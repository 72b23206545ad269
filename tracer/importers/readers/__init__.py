"""Reads CSV, JSON and SQLite files, whichever program wrote them."""
