"""The observation builder, which turns sensor readings into a policy's `Observations`."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from node_safety_controller.array_types import Array
from node_safety_controller.config.parameters import Config
from node_safety_controller.errors import InputError
from node_safety_controller.perception.obstacle_memory import transform_into_frame

from .parameters import DEFAULT_ODOM_TIMEOUT, restrict_to_range_sources
from .path import WaypointPath
from .protocol import Observations, ObservationSpec, TargetObservation
from .sensor_state import SensorState

MAX_CLOCK_REWIND = 0.25  # s; a larger backward jump of the clock invalidates the paths
MAX_TARGET_LEAD = 1.0  # s; a target that is stamped further ahead predates a backward clock jump
NO_POINTS = np.zeros((0, 2))


class ObservationBuilder:
    """Collects the readings of a batch of robots, and builds the observations that `spec` lists.

    If `spec.needs_config`, each robot has a SensorState, which validates its readings as the filter
    does. Otherwise odometry is only checked against `odom_timeout`, which scales to large fleets.
    """

    def __init__(
        self,
        spec: ObservationSpec,
        configs: Sequence[Config | None],
        odom_timeout: float = DEFAULT_ODOM_TIMEOUT,
    ) -> None:
        """`configs` has each robot's filter config. Raise InputError if they do not fit `spec`."""
        self.spec, self.robot_count = spec, len(configs)
        if spec.robot_count not in (None, self.robot_count):
            raise InputError(
                f"policy: its robot_count is {spec.robot_count}, but the number of robots is "
                f"{self.robot_count}; use a policy for that number"
            )
        self.sensor_states: list[SensorState] = []
        for config in configs if spec.needs_config else ():
            if config is None:
                raise InputError("robot: is missing; give the policy the filter's parameter file")
            range_config = restrict_to_range_sources(config, required=spec.scan)
            self.sensor_states.append(SensorState(range_config))
        self.requested_speed: float | None = None  # m/s
        self.paths: list[WaypointPath | None] = [None] * self.robot_count
        self._path_faults = ["no path received"] * self.robot_count  # while a path is None
        self._target: TargetObservation | None = None
        self._poses, self._twists = np.full((2, self.robot_count, 3), math.nan)
        self._odom_times, self._odom_timeout = np.full(self.robot_count, -math.inf), odom_timeout
        self._last_build_time = -math.inf

    def update_odometry(self, t: float, index: int, pose: ArrayLike, twist: ArrayLike) -> None:
        """Record the `pose` in odom and the body `twist` of robot `index`."""
        if self.sensor_states:
            self.sensor_states[index].update_odometry(t, pose, twist)
        else:
            self._odom_times[index], self._poses[index], self._twists[index] = t, pose, twist

    def update_fleet_odometry(self, t: float, poses: Array, twists: Array) -> None:
        """Record every robot's odometry; `poses` and `twists` have shape (robots, 3)."""
        if self.sensor_states:
            for index in range(self.robot_count):
                self.update_odometry(t, index, poses[index].tolist(), twists[index].tolist())
        else:
            self._odom_times[:], self._poses[:], self._twists[:] = t, poses, twists

    def update_scan(
        self, t: float, index: int, ranges: ArrayLike, geometry: tuple[float, float, float, float]
    ) -> None:
        """Record a scan. `geometry` is (angle_min, angle_increment, range_min, range_max)."""
        if self.spec.scan:
            self.sensor_states[index].update_scan(t, ranges, *geometry)

    def update_target(self, t: float, position: ArrayLike) -> None:
        """Record the target's `position` (x, y) in odom at time `t`; ignore non-finite values."""
        point = np.array(position, dtype=float).reshape(2)
        if self.spec.target and all(map(math.isfinite, (t, *point.tolist()))):
            self._handle_odometry_jumps()  # an earlier jump must not invalidate this target
            self._target = TargetObservation(t, point)

    def update_path(self, index: int, points: ArrayLike) -> None:
        """Replace the path of robot `index` with `points` (x, y) in odom; drop it if invalid."""
        self._handle_odometry_jumps()  # an earlier jump must not invalidate this path
        try:
            path, current_path = WaypointPath(points), self.paths[index]
        except (TypeError, ValueError) as error:
            self.drop_path(index, str(error))
            return
        # A repeated path is ignored until it ends, which preserves the progress.
        if (
            current_path is None
            or current_path.end_reason
            or not np.array_equal(path.waypoints, current_path.waypoints)
        ):
            self.paths[index] = path

    def move_path(self, index: int, points: ArrayLike) -> None:
        """Update the path's `points` after its frame has moved in odom, preserving the progress."""
        if (path := self.paths[index]) is not None and not path.end_reason:
            self.paths[index] = WaypointPath(points, path.progress)

    def drop_path(self, index: int, problem: str) -> None:
        self.paths[index], self._path_faults[index] = None, f"path: {problem}"

    def build_observations(self, t: float) -> Observations:
        if self.spec.path and t < self._last_build_time - MAX_CLOCK_REWIND:
            for index in range(self.robot_count):
                self.drop_path(
                    index, "invalidated because the clock jumped back; publish the path again"
                )
        if self._target and t < self._target.time - MAX_TARGET_LEAD:
            self._target = None
        self._last_build_time = t
        poses, twists = self._poses.copy(), self._twists.copy()
        points = [NO_POINTS] * self.robot_count
        if self.sensor_states:
            faults = self._read_sensor_states(t, poses, twists, points)
        else:
            faults = self._check_odometry(t, poses, twists)
        return Observations(
            t, faults, poses, twists, points, tuple(self.paths), self._target, self.requested_speed
        )

    def _check_odometry(self, t: float, poses: Array, twists: Array) -> list[str]:
        """Return each robot's fault, and set the rows of the robots that have one to NaN."""
        faults = [""] * self.robot_count
        is_fresh = abs(t - self._odom_times) <= self._odom_timeout
        is_valid = is_fresh & np.isfinite(poses + twists).all(1)
        if not is_valid.all():
            poses[~is_valid] = twists[~is_valid] = math.nan
            for index in np.flatnonzero(~is_valid):
                faults[index] = (
                    f"odom: no finite pose and twist within the last {self._odom_timeout:g} s"
                )
        return faults

    def _read_sensor_states(
        self, t: float, poses: Array, twists: Array, points: list[Array]
    ) -> list[str]:
        """Return each robot's fault, and fill in the rows of the robots that have none."""
        faults = [sensor_state.get_input_fault(t) for sensor_state in self.sensor_states]
        self._handle_odometry_jumps()
        for index, sensor_state in enumerate(self.sensor_states):
            if not faults[index] and self.spec.path and self.paths[index] is None:
                faults[index] = self._path_faults[index]
            if faults[index]:
                continue
            is_predicted = self.spec.odometry == "predicted"
            pose = sensor_state.predict_pose(t) if is_predicted else sensor_state.pose
            poses[index], twists[index] = pose, sensor_state.twist
            if self.spec.scan:
                points[index] = transform_into_frame(sensor_state.get_points(), pose)
        return faults

    def _handle_odometry_jumps(self) -> None:
        """Discard the target and the path that are expressed in a previous odom frame."""
        for index, sensor_state in enumerate(self.sensor_states):
            if sensor_state.poll_odometry_jump():
                self._target = None
                self.drop_path(index, "invalidated because odometry jumped; publish the path again")
