"""One file for each family of probes: its kernels, its cost and its check."""
