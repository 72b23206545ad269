"""Stages: each takes a trace and gives a trace, and streams. `pipeline` orders them."""
