"""Keeps the part of a trace that the user asks for."""
