"""Closed-loop safety and progress."""
