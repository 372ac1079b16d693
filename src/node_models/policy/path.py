"""A planner's path, and the robot's progress along it."""

import numpy as np
from numpy.typing import ArrayLike

from node_safety_controller.array_types import Array

MAX_POINTS = 100_000
SEARCH_WINDOW = 3.0  # m ahead in which the robot is matched, so that a path may cross itself
# On a new path, segments up to this many m farther than the nearest are also candidate matches.
MATCH_TOLERANCE = 0.3


class WaypointPath:
    def __init__(self, points: ArrayLike, progress: float | None = None) -> None:
        """Create a path from `points`, rows (x, y) at any spacing. Raise ValueError if invalid."""
        waypoints = np.array(points, dtype=float)
        if not waypoints.size:
            raise ValueError("points is empty")
        if waypoints.ndim != 2 or waypoints.shape[1] != 2:
            raise ValueError(f"points must have shape (n, 2); got shape {waypoints.shape}")
        if not (is_valid := (abs(waypoints) < 1e9).all(1)).all():
            index = is_valid.argmin()
            raise ValueError(f"points must be finite; row {index} is {waypoints[index].tolist()}")
        if len(waypoints) > MAX_POINTS:
            raise ValueError(f"points has {len(waypoints):,} rows; the maximum is {MAX_POINTS:,}")
        self.waypoints = waypoints
        self._segments = np.diff(waypoints, axis=0, append=waypoints[-1:])
        self._segment_lengths = np.hypot(*self._segments.T)
        self._arc_lengths = np.cumsum(self._segment_lengths) - self._segment_lengths
        self.progress = progress  # arc length in m
        self.end_reason = ""  # why the policy has finished following this path, or ""

    @property
    def remaining_distance(self) -> float:
        """The arc length in m from the robot's progress to the end of the path."""
        return float(self._arc_lengths[-1] - (self.progress or 0.0))

    def sample_lookahead_points(self, position: ArrayLike, distances: ArrayLike) -> Array:
        """Return the points at `distances` m past the one nearest `position`, up to the end."""
        window = slice(None)
        if self.progress is not None:
            window_bounds = (self.progress, self.progress + SEARCH_WINDOW)
            start_index, end_index = np.searchsorted(self._arc_lengths, window_bounds, side="right")
            window = slice(max(start_index - 1, 0), end_index)
        offsets = position - self.waypoints[window]
        segments = self._segments[window]
        lengths = self._segment_lengths[window]
        fractions = ((offsets * segments).sum(1) / np.maximum(lengths**2, 1e-18)).clip(0.0, 1.0)
        match_distances = np.hypot(*(offsets - fractions[:, None] * segments).T)
        arc_lengths = self._arc_lengths[window] + fractions * lengths
        if self.progress is None:  # a closed loop ends at its start; prefer the start
            match_distances[
                arc_lengths
                > arc_lengths[match_distances < match_distances.min() + MATCH_TOLERANCE][0]
                + SEARCH_WINDOW
            ] = np.inf
        self.progress = float(arc_lengths[match_distances.argmin()])
        sample_arc_lengths = np.add(self.progress, distances)
        return np.column_stack(
            [
                np.interp(sample_arc_lengths, self._arc_lengths, coordinates)
                for coordinates in self.waypoints.T
            ]
        )
