"""The simulated plant: rigid bodies and their actuators."""
