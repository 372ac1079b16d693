"""Global planners that supply paths to the simulated robots."""
