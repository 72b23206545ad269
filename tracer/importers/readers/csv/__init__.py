"""Reads CSV by column name, as profilers write it and as people and spreadsheets save it."""
