"""Scenario file loading and world generation."""
