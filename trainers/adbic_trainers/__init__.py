"""Training: data, the one loop, methods, runs and the transfer of tables."""
