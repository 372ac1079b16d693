"""The base class of range sensors: a mount, a mask, and memory of points that are out of view."""

import math
from typing import Any

import numpy as np

from ..array_types import Array
from ..config.parameters import Config
from ..model.geometry import Shape
from ..model.transforms import create_transform_matrix
from .input_monitor import MAX_AGE
from .observed_floor import ObservedFloor
from .obstacle_memory import (
    MAX_STORED_POINTS,
    NO_POINTS,
    ObstacleMemory,
)
from .obstacle_sources import DiscSource


class RangeSource(DiscSource):
    pending: bool  # whether a reading awaits the odometry of its stamp

    def __init__(self, name: str, index: int, config: Config) -> None:
        super().__init__(name, index, config)
        source, robot = self._source, config.robot
        self.mount = None if source.mount is None else create_transform_matrix(source.mount)
        # The points from before the last odometry jump, restored if that was a glitch.
        self._points_before_jump: Array = NO_POINTS
        self._body, self._mask = Shape.from_robot(robot), Shape.from_vertices(source.mask)
        # The maximum distance that the robot can travel on one reading before it stops.
        reaction_time = source.timeout + MAX_AGE + robot.delay
        braking_time = max(
            robot.max_speed / robot.deceleration, robot.max_yaw_rate / robot.max_yaw_accel
        )
        self._avoidance_radius = (
            robot.outer_radius
            + config.margin
            + robot.max_speed * (reaction_time + braking_time)
            + 1
        )
        self._avoidance_radius = max(
            self._avoidance_radius, robot.outer_radius + 2.0 * config.detour_width
        )
        retention_radius = max(source.memory_range, self._avoidance_radius)
        retention_time = math.inf if source.memory is None else source.memory
        self.observed_floor = ObservedFloor()
        self._memory = ObstacleMemory(
            self.snapshot,
            self._body,
            self._avoidance_radius,
            retention_radius,
            retention_time,
            MAX_STORED_POINTS,
        )

    def clear(self) -> None:
        super().clear()
        self._memory.set_points(NO_POINTS)
        self.observed_floor.clear()

    def rewind(self, t: float) -> None:
        points = self._memory.points  # saved, because `clear` drops them
        super().rewind(t)
        self._memory.set_points(points[points[:, 3] <= t])

    def handle_odometry_jump(self, t: float, jumped_back: bool) -> None:
        previous_points = self._memory.points
        # Whatever its stamp, a reading that is integrated was placed in the old frame.
        super().handle_odometry_jump(t if self.pending else math.inf, jumped_back)
        self.observed_floor.clear()
        self._memory.set_points(self._points_before_jump if jumped_back else NO_POINTS)
        self._points_before_jump = previous_points

    def _resolve_mount(self, t: float, age: float, mount: Any) -> Array | None:
        """Return the configured mount, or else `mount`. With neither, reject the reading."""
        if self.mount is not None:
            return self.mount
        if np.shape(mount) == (3, 4) and np.isfinite(matrix := np.array(mount, np.float64)).all():
            return np.ascontiguousarray(matrix)
        problem = "sensor pose in the base frame is undefined; set `mount` to [x, y, yaw]"
        self.monitor.record_reading(t, age, problem)
        return None
