"""The point-to-point task: each robot drives to its goal; nominal commands avoid only walls."""

from typing import Any

import numpy as np

from node_models.policy.protocol import Commands, Policy
from node_safety_controller.array_types import Array

from ..physics.actuators import FleetLimits, rotate_vectors
from ..planning.static_planner import StaticPlanner
from ..scenario.loader import Scenario
from ..scenario.world_layout import Layout
from .task import CommandSource, Task

LOOKAHEAD_DISTANCE = 0.8  # m along a planned path
SPEED_GAIN = 2.0  # 1/s, from remaining distance to speed
TURN_GAIN = 3.0  # 1/s, from bearing error to yaw rate


class PointToPointTask(Task):
    def __init__(self, scenario: Scenario, layout: Layout) -> None:
        super().__init__(scenario, layout)
        assert scenario.spec.trips is not None and layout.goals is not None
        self._spec, self._goals = scenario.spec.trips, layout.goals
        self._limits = FleetLimits.from_robots(
            [config.robot for config in scenario.configs], len(layout.starts)
        )
        self._speeds = np.minimum(self._limits.max_speed, self._spec.speed or np.inf)
        self._turning_radii = self._limits.wheelbase / np.tan(self._limits.max_steer).clip(1e-9)
        distances = np.hypot(*(self._goals - layout.starts[:, :2]).T)
        self._straight_line_times = (distances - self._spec.tolerance) / self._speeds  # s
        self._arrival_times = np.full(len(self._goals), np.inf)

    def get_goal_positions(self, t: float) -> Array:
        return self._goals

    def create_command_source(self, policy: Policy | None = None) -> CommandSource:
        if policy is not None:
            return super().create_command_source(policy)
        if not len(self._layout.boxes):
            return lambda t, readings: self._compute_nominal_commands(readings.poses, self._goals)
        planner = StaticPlanner(self._layout, self._scenario.occupancy_map)
        successor_tables = [planner.compute_successors(goal) for goal in self._goals]

        def select_waypoint(successors: Array, position: Array, goal: Array) -> Array:
            path = planner.trace_path(successors, position, LOOKAHEAD_DISTANCE)
            return (
                goal
                if len(path) < 2 or np.hypot(*(goal - position)) < LOOKAHEAD_DISTANCE
                else path[-1]
            )

        return lambda t, readings: self._compute_nominal_commands(
            readings.poses,
            np.array(
                list(map(select_waypoint, successor_tables, readings.poses[:, :2], self._goals))
            ),
        )

    def compute_preferred_velocities(self, poses: Array, waypoints: Array | None = None) -> Array:
        """Return odom-frame velocities toward `waypoints` (default: goals), slowing near goals."""
        remaining_distance = np.hypot(*(self._goals - poses[:, :2]).T)
        speed = np.minimum(
            SPEED_GAIN * remaining_distance, np.sqrt(self._limits.max_accel * remaining_distance)
        )
        speed = speed.clip(self._limits.min_speed, self._speeds)
        # A car stops on arrival, because it cannot return to a goal that it overshoots.
        parked = (self._limits.wheelbase > 0) & self.get_success_mask()
        speed[parked | (remaining_distance < self._spec.tolerance / 2)] = 0.0
        displacement = (self._goals if waypoints is None else waypoints) - poses[:, :2]
        return displacement * (speed / np.maximum(np.hypot(*displacement.T), 1e-9))[:, None]

    def _compute_nominal_commands(self, poses: Array, waypoints: Array) -> Commands:
        x, y = rotate_vectors(self.compute_preferred_velocities(poses, waypoints), -poses[:, 2]).T
        speed, zeros = np.hypot(x, y), np.zeros(len(x))
        forward = np.where(self._limits.wheelbase > 0, speed, np.maximum(x, 0))
        is_turning = (speed > 0) & ~self._is_goal_inside_turning_circle(poses)
        nonholonomic_twist = (forward, zeros, TURN_GAIN * np.arctan2(y, x) * is_turning)
        return Commands(np.where(self._limits.holonomic, (x, y, zeros), nonholonomic_twist).T)

    def _is_goal_inside_turning_circle(self, poses: Array) -> Any:
        """Return a mask of the cars that would orbit their goals, so must first drive straight."""
        x, y = rotate_vectors(self._goals - poses[:, :2], -poses[:, 2]).T
        radii = self._turning_radii
        return np.hypot(x, abs(y) - radii) < radii - self._spec.tolerance / 2

    def record_tick(self, t: float, poses: Array, errors: Array) -> None:
        self._arrival_times[(errors <= self._spec.tolerance) & (self._arrival_times > t)] = t
        self.finished = bool(self._arrival_times.max() <= t)

    def get_success_mask(self) -> Any:
        return np.isfinite(self._arrival_times)

    def get_metrics(self) -> dict[str, float | None]:
        traveled_mask = self.get_success_mask() & (self._arrival_times > 0)
        ratios = self._arrival_times[traveled_mask] / self._straight_line_times[traveled_mask]
        return {
            "arrival_rate": float(self.get_success_mask().mean()),
            "travel_ratio": round(float(ratios.mean()), 4) if len(ratios) else None,
        }
