"""Simulated lidars and the peers' radio channel."""
