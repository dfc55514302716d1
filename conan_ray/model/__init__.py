"""The classifier: tokens, patterns, the encoder and its scores."""
