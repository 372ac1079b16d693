"""Readers that convert user recordings to trajectories. This package does not import torch."""
