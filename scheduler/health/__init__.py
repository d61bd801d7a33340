"""A verdict for each node, from the history alone."""
