"""Running on Ray: the session, resources, data streams and launchers."""
