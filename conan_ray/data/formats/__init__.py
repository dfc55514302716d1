"""One reader per file format. Each gives the rows as they stand, and where each row stood."""
