"""Helpers for tests and benchmarks; docs/development.md shows how to use them."""
