"""The interface for stepping a policy directly from a user's control loop, for one robot."""

from abc import ABC, abstractmethod

from numpy.typing import ArrayLike

from node_safety_controller.array_types import Triple
from node_safety_controller.config.parameters import Config

from .observation import ObservationBuilder
from .protocol import Commands, Observations, ObservationSpec, RobotMask
from .sensor_state import SensorState


class StandalonePolicy(ABC):
    """A `Policy` with its own observation builder, which `step` reads."""

    observation_spec: ObservationSpec

    def __init__(self, config: Config) -> None:
        self._config = config
        self.reset()

    @abstractmethod
    def compute_commands(self, observations: Observations) -> Commands: ...

    def reset(self, mask: RobotMask | None = None) -> None:
        if mask is None or mask[0]:
            self._builder = ObservationBuilder(self.observation_spec, [self._config])
            self.reason = ""  # why the last step stopped or braked, or ""

    @property
    def senses(self) -> SensorState:
        """The receiver of odometry and scans, with the update methods of a SafetyFilter."""
        return self._builder.sensor_states[0]

    def observe_target(self, t: float, position: ArrayLike) -> None:
        """Record the target's `position` (x, y) in odom at time `t`, unless it is non-finite."""
        self._builder.update_target(t, position)

    def observe_path(self, points: ArrayLike) -> None:
        """Replace the path with `points` (x, y) in odom. Stop the robot if empty or invalid."""
        self._builder.update_path(0, points)

    def step(self, t: float) -> Triple:
        """Return the nominal command (vx, vy, wz) at time `t`."""
        twists, _, self.reason = self.compute_commands(self._builder.build_observations(t))
        vx, vy, wz = twists[0].tolist()
        return vx, vy, wz
