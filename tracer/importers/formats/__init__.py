"""One entry for each profiler. They share code through `amd` and `readers`, never directly."""
