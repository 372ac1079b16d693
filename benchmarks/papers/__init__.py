"""The published experiments on the models."""
