"""Working through a site's Slurm: its view of the nodes, its jobs, and advice for its settings."""
