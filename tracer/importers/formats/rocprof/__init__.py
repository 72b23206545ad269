"""AMD's rocprof, from v1 to v3, in all its output formats."""
