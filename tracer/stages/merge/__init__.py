"""Makes one trace of several inputs."""
