"""PyBullet fleet simulation, scenarios, evaluation and reports."""
