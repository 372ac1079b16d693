"""The BARN task: cross a field of cylinders to a goal, under the challenge's rules."""

import math

import numpy as np

from node_models.policy.path import WaypointPath
from node_safety_controller.array_types import Array, Triple

from ..physics.actuators import rotate_vectors
from ..planning.costmap import Costmap
from ..scenario.barn import BOUNDS, create_known_costmap
from ..scenario.loader import Scenario
from ..scenario.world_layout import Layout
from .path_following import PathFollowingTask
from .task import Readings

GOAL_TOLERANCE, TIMER_START_DISTANCE = 1.0, 0.1  # m from the goal; m from the start
MARKING_RANGE = 4.0  # m; beyond this range, bearing error would smear the costmap
# In m along the path. The expert steers toward the third point.
LOOKAHEAD_DISTANCES = np.array((0.0, 0.25, 0.5, 0.75, 1.0))


class BarnTask(PathFollowingTask):
    def __init__(self, scenario: Scenario, layout: Layout) -> None:
        super().__init__(scenario, layout)
        assert scenario.spec.barn is not None
        outline, padding, _ = layout.bodies[0]
        self._half_width = abs(outline[:, 1]).max() + padding
        required_clearance = self._half_width + scenario.configs[0].margin
        self._builds_map = not scenario.spec.barn.known_map
        self._costmap = (
            Costmap(*BOUNDS, required_clearance)
            if self._builds_map
            else create_known_costmap(layout.posts[:, :2], required_clearance)
        )
        self._planned_path = WaypointPath([layout.starts[0, :2], self._goal])
        self._start_time = self._end_time = math.inf

    def get_plan(self, t: float, readings: Readings) -> Array | None:
        if self._builds_map and readings.scans:
            lidar, pose, ranges = self._scenario.spec.lidar, readings.poses[0], readings.scans[0]
            hit_indices = np.flatnonzero(abs(ranges) < MARKING_RANGE)
            angles = pose[2] + lidar.mount[2] + lidar.geometry[0] + lidar.geometry[1] * hit_indices
            sensor_position = pose[:2] + rotate_vectors(np.array([lidar.mount[:2]]), pose[2:])
            self._costmap.mark_points(
                sensor_position + ranges[hit_indices, None] * np.c_[np.cos(angles), np.sin(angles)]
            )
        return super().get_plan(t, readings)

    def _plan_path(self, pose: Array) -> Array:
        self._planned_path = WaypointPath(points := self._costmap.plan_path(pose[:2], self._goal))
        return points

    def compute_expert_control(self, t: float, pose: Triple, speed: float) -> tuple[float, float]:
        """Apply pure pursuit, slowing for large bearing errors and low clearance ahead."""
        lookahead_points = self._planned_path.sample_lookahead_points(pose[:2], LOOKAHEAD_DISTANCES)
        bearings = np.arctan2(*(lookahead_points - pose[:2]).T[::-1]) - pose[2]
        steering_bearing, final_bearing = (math.remainder(bearings[k], math.tau) for k in (2, -1))
        clearance = self._layout.compute_obstacle_distances(lookahead_points, t) - self._half_width
        speed = min(
            speed,
            (0.5 + 3.0 * clearance + 0.6 * LOOKAHEAD_DISTANCES).min(),
            max(2.0 - 2.0 * abs(final_bearing), 0.7),
        )
        speed *= max(math.cos(steering_bearing), 0.0) ** 6
        yaw_rate = (
            2
            * max(speed, 0.7)
            * math.sin(min(max(steering_bearing, -1.0), 1.0))
            / LOOKAHEAD_DISTANCES[2]
        )
        return speed, min(max(yaw_rate, -self._robot.max_yaw_rate), self._robot.max_yaw_rate)

    def record_tick(self, t: float, poses: Array, errors: Array) -> None:
        if math.dist(poses[0, :2], self._layout.starts[0, :2]) > TIMER_START_DISTANCE:
            self._start_time = min(self._start_time, t)
        if not self.finished and errors[0] <= GOAL_TOLERANCE:
            self._arrived, self.finished, self._end_time = True, True, t

    def get_metrics(self) -> dict[str, float | None]:
        if not self.get_success_mask()[0]:
            return {"travel_time": None, "barn_score": 0.0}
        travel_time, optimal_time = self._end_time - self._start_time, self._layout.optimal_time
        score = optimal_time / min(max(travel_time, 2 * optimal_time), 8 * optimal_time)
        return {"travel_time": round(travel_time, 3), "barn_score": round(score, 4)}
