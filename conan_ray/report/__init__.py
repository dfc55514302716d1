"""A run as one self-contained HTML page, from its summary and its scores."""
