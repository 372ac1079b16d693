"""Episode execution and metrics."""
