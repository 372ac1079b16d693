"""Models that learn dynamics from a recording and forecast a trajectory from its history."""
