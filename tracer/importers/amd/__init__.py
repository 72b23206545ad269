"""The names and conventions that several profilers of AMD GPUs share."""
