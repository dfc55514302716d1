"""Files, folders and benchmarks as Arrow tables of labelled sentence pairs."""
