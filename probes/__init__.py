"""What runs on a node: kernels, their compiler and the agent."""
