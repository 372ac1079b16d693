"""A policy that wraps a user's torch module. It imports no ROS and reads no clock."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from node_safety_controller.array_types import ZERO, Array
from node_safety_controller.config.parameters import Config
from node_safety_controller.errors import InputError
from node_safety_controller.perception.obstacle_memory import transform_into_frame

from ..ode.devices import select_device
from .parameters import DEFAULT_POLICY_OPTIONS, MAX_SPEED, PolicyOptions
from .protocol import Commands, Observations, ObservationSpec
from .sectors import BoundingBox, find_nearest_by_sector
from .standalone import StandalonePolicy

INPUT_SIZES = {"pose": 3, "twist": 3, "ranges": None, "target": 2}  # None: `beams`
POINT_BOX = BoundingBox((0.0, 0.0), (0.0, 0.0), 0.0)


def _create_stop_commands(observations: Observations, reason: str) -> Commands:
    return Commands(np.zeros_like(observations.twists), stop_reason=reason)


class ModulePolicy(StandalonePolicy):
    """A policy that calls `module` with one (robots, n) tensor per name in `inputs`.

    `module` returns (vx, vy, wz) or (v, wz) for each robot. A robot with a missing or stale input
    has rows of zeros and a zero command; if that applies to all robots, `module` is not called.
    """

    def __init__(
        self,
        module: Callable[..., Tensor],
        config: Config,
        inputs: Sequence[str],
        *,
        beams: int = 72,
        reach: float = 4.0,
        options: PolicyOptions = DEFAULT_POLICY_OPTIONS,
    ) -> None:
        if not set(inputs) <= set(INPUT_SIZES):
            raise InputError(
                f"inputs: is {inputs!r}; use a list of names from {', '.join(INPUT_SIZES)}"
            )
        if not (1 <= beams <= 10_000 and 0.0 < reach <= 20.0):
            raise InputError(
                f"beams and reach: are {beams} and {reach}; "
                "use 1 to 10,000 beams and a reach in (0, 20] m"
            )
        self._device = select_device(options.device)
        self._module = module.to(self._device).eval() if isinstance(module, nn.Module) else module
        self._input_names, self._sector_count, self._max_range = tuple(inputs), beams, reach
        self._target_timeout = options.max_blind
        self.observation_spec = ObservationSpec(
            "predicted", scan="ranges" in inputs, target="target" in inputs
        )
        super().__init__(config)
        find_nearest_by_sector(np.zeros((1, 2)), POINT_BOX, beams, float(reach))  # JIT warm-up

    def compute_commands(self, observations: Observations) -> Commands:
        t, faults, target = observations.time, observations.faults, observations.target
        if all(faults):
            return _create_stop_commands(observations, faults[0])
        if self.observation_spec.target and not (
            target and t - target.time <= self._target_timeout
        ):
            return _create_stop_commands(
                observations, f"no target within the last {self._target_timeout:g} s"
            )
        inputs = [self._create_input(name, observations) for name in self._input_names]
        try:
            with torch.inference_mode():
                rows = self._module(*inputs).reshape(len(faults), -1).tolist()
            twists = [
                ZERO if fault else tuple(map(float, row))
                for row, fault in zip(rows, faults, strict=True)
            ]
        except Exception as error:  # any failure in the user's code stops the robots with a reason
            return _create_stop_commands(
                observations, f"module raised {type(error).__name__}: {error}"
            )
        for index, twist in enumerate(twists):
            if len(twist) not in (2, 3) or not all(abs(value) < MAX_SPEED for value in twist):
                return _create_stop_commands(
                    observations,
                    f"module returned {list(twist[:4])}; "
                    f"expected (vx, vy, wz) or (v, wz) with magnitudes below {MAX_SPEED:g}",
                )
            if len(twist) == 2:
                twists[index] = twist[0], 0.0, twist[1]
        return Commands(np.array(twists), None, next(filter(None, faults), ""))

    def _create_input(self, name: str, observations: Observations) -> Tensor:
        faults = observations.faults
        row_size = INPUT_SIZES[name] or self._sector_count
        batch = np.zeros((len(faults), row_size), np.float32)
        for index, fault in enumerate(faults):
            if not fault:
                batch[index] = self._compute_input_row(name, observations, index)
        return torch.from_numpy(batch).to(self._device)

    def _compute_input_row(self, name: str, observations: Observations, index: int) -> Array:
        if name == "ranges":
            nearest_points = find_nearest_by_sector(
                observations.points[index], POINT_BOX, self._sector_count, float(self._max_range)
            )[0]
            return np.minimum(np.hypot(*nearest_points.T), self._max_range)
        if name == "target":
            assert observations.target is not None
            x, y, yaw = observations.poses[index].tolist()
            return transform_into_frame(observations.target.position[None], (x, y, yaw))[0]
        return (observations.poses if name == "pose" else observations.twists)[index]
