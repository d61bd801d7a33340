"""The agent that runs on nodes: Python 3.6, the standard library, and no file on the node."""
