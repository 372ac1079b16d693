"""A policy's estimate of the robot's state and of the surrounding obstacles."""

import numpy as np

from node_safety_controller.array_types import Array, Triple
from node_safety_controller.filter import SafetyFilter
from node_safety_controller.model.kinematics import integrate_pose


class SensorState(SafetyFilter):
    """A SafetyFilter without a nominal command, used for its mounts, masks, memory and timeouts.

    The policy thus processes each sensor exactly as the downstream filter does, in its own
    instance.
    """

    _last_jump_count = 0

    def get_input_fault(self, t: float) -> str:
        """Return why the readings are unusable at time `t`, or "" if they are usable."""
        result = self.step(t, None)
        return result.reason if result.status.is_fault else ""

    def poll_odometry_jump(self) -> bool:
        """Return whether the odom frame was reset since the previous call."""
        previous_count, self._last_jump_count = self._last_jump_count, self._odometry.jump_count
        return self._last_jump_count != previous_count

    def predict_pose(self, t: float) -> Triple:
        """Return the robot's pose at the time when a command sent at `t` takes effect."""
        stamp, pose, twist = self._odometry.get_latest_sample()
        return integrate_pose(pose, twist, t - stamp + self.config.robot.delay)

    @property
    def pose(self) -> Triple:
        return self._odometry.get_latest_sample()[1]

    @property
    def twist(self) -> Triple:
        return self._odometry.get_latest_sample()[2]

    def get_points(self) -> Array:
        """Return the sensed points as rows (x, y) in odom."""
        return np.concatenate(
            [self._sources[name].get_discs_in_odom()[:, :2] for name in self.config.blocks]
        )
