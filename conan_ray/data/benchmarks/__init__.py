"""The published benchmarks: their files, their formats and their downloads."""
