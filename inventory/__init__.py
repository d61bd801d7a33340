"""What we know of the cluster: host lists, transports, hardware facts and history."""
