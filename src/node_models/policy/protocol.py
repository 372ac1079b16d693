"""The `Policy` protocol, through which the node, episodes and replays run every policy.

To add a policy:

1. Write a class with the members of `Policy`. An instance can be passed as `policy` to
   `run_episode` and `replay_bag`.
2. To select it by name, as the `checkpoint` parameter, add the class method of `LoadablePolicy`
   and one line in `loader.POLICY_CLASSES`.

Arrays have one row per robot. This module imports neither torch nor ROS.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from node_safety_controller.array_types import Array
from node_safety_controller.config.parameters import Config

from .parameters import PolicyParameters
from .path import WaypointPath

RobotMask = NDArray[np.bool_]  # (robots,)


class ObservationSpec(NamedTuple):
    """The inputs that a policy needs. They determine its subscriptions and its `Observations`."""

    # "measured": the latest pose. "predicted": the pose when the command takes effect.
    odometry: Literal["measured", "predicted"] = "measured"
    scan: bool = False  # the filter's scan and cloud sources
    path: bool = False  # the topic `plan`
    target: bool = False  # the topic `target`
    robot_count: int | None = None  # None if the policy accepts any number of robots

    @property
    def needs_config(self) -> bool:
        """Whether building the observations requires the filter's config."""
        return self.odometry == "predicted" or self.scan or self.path


class TargetObservation(NamedTuple):
    time: float  # s, of the measurement
    position: Array  # (x, y) in odom


class Observations(NamedTuple):
    """The inputs of one tick. A policy must command zero for each robot that has a fault."""

    time: float  # s
    faults: Sequence[str]  # why a robot's odometry, scan or path is unusable, or ""
    poses: Array  # (robots, 3): x, y, yaw in odom; NaN for a robot with a fault
    twists: Array  # (robots, 3): vx, vy, wz in the body frame; NaN for a robot with a fault
    points: Sequence[Array]  # per robot, (n, 2): the sensed points in the frame of its pose
    paths: Sequence[WaypointPath | None]  # in odom
    target: TargetObservation | None  # the latest, of any age; all robots share it
    requested_speed: float | None  # m/s, if the task specifies one


class Commands(NamedTuple):
    """The nominal commands of one tick."""

    twists: Array  # (robots, 3): vx, vy, wz in the body frame
    # (robots,) in rad, for cars. If None, each angle follows from the twist.
    steering_angles: Array | None = None
    stop_reason: str = ""  # why the policy stops or brakes, or ""

    def get_steering_angle(self, index: int) -> float | None:
        return None if self.steering_angles is None else float(self.steering_angles[index])


class Policy(Protocol):
    observation_spec: ObservationSpec

    def reset(self, mask: RobotMask | None = None) -> None:
        """Discard the state of the robots in `mask`; by default, of all robots."""

    def compute_commands(self, observations: Observations) -> Commands:
        """Advance to `observations.time`, and return the nominal commands."""


class LoadablePolicy(Policy, Protocol):
    """A policy that the loader can create. Its `observation_spec` is a class attribute."""

    @classmethod
    def from_parameters(cls, parameters: PolicyParameters, config: Config | None) -> Policy:
        """Create the policy. `config` is None only if `observation_spec.needs_config` is false."""
