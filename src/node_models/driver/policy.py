"""The driver as a feedback policy. It imports no ROS and reads no clock."""

import math
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import torch

from node_safety_controller.array_types import ZERO, Array
from node_safety_controller.config.parameters import Config
from node_safety_controller.config.validation import validate_settings
from node_safety_controller.errors import InputError
from node_safety_controller.perception.obstacle_memory import transform_into_frame

from ..invariance import AffineInput, InvarianceError
from ..ode.solvers import take_solver_step
from ..policy.parameters import DEFAULT_POLICY_OPTIONS, MAX_SPEED, PolicyOptions, PolicyParameters
from ..policy.protocol import Commands, Observations, ObservationSpec, RobotMask
from ..policy.sectors import BoundingBox, find_nearest_by_sector
from ..policy.standalone import StandalonePolicy
from ..settings import Solver
from ..training.checkpoint import CHECKPOINT_FIX, read_checkpoint
from ..training.weights import load_weights
from .barriers import Vehicle
from .model import Driver

MAX_TICK_INTERVAL = 0.25  # s; a longer interval between ticks resets the ODE, which bounds the work
ARRIVED = "arrived"


class DrivePolicy(StandalonePolicy):
    """A path-following policy. Pass odometry and scans to `senses`, as to a SafetyFilter.

    Invariance changes only the ODE's internal input; sensor readings are never modified.
    """

    observation_spec = ObservationSpec("predicted", scan=True, path=True, robot_count=1)

    def __init__(
        self,
        model: Driver,
        solver: Solver,
        config: Config,
        options: PolicyOptions = DEFAULT_POLICY_OPTIONS,
    ) -> None:
        self._model, self._solver, self._options = model, solver, options
        self._robot, self._box = config.robot, BoundingBox.from_robot(config.robot)
        self._vehicle = Vehicle(model, config.robot, config.margin).to(model.scale)
        self._route = AffineInput(model.scale.new_zeros(model.inputs))
        self._invariant = None
        if options.invariance:
            self._invariant = self._vehicle.create_invariant(self._route, options.compile)
        self._warm_up()
        self._limit_speed(options.speed)
        super().__init__(config)

    @classmethod
    def from_parameters(cls, parameters: PolicyParameters, config: Config | None) -> Self:
        assert config is not None
        return cls.from_checkpoint(parameters.checkpoint, config, parameters)

    @classmethod
    def from_checkpoint(cls, name: str | Path, config: Config, options: PolicyOptions) -> Self:
        checkpoint = read_checkpoint(name)
        architecture = checkpoint.get_driver_architecture(config.robot)
        model = load_weights(Driver(architecture), checkpoint, options.device)
        try:
            return cls(model.double(), checkpoint.solver, config, options)
        except InvarianceError:
            raise InputError(
                f"{checkpoint.path}: the model's input does not affect its control; "
                f"{CHECKPOINT_FIX}"
            ) from None

    def reset(self, mask: RobotMask | None = None) -> None:
        super().reset(mask)
        if mask is None or mask[0]:
            self.observation: Array | None = None  # the network's input at the last step
            self.control = np.zeros(2)  # u: speed, and yaw rate or a car's steering angle
            self._last_step_time: float | None = None

    def compute_commands(self, observations: Observations) -> Commands:
        t, path = observations.time, observations.paths[0]
        dt = 0.0 if self._last_step_time is None else t - self._last_step_time
        self._last_step_time, self.observation = t, None
        if (
            speed_limit := self._options.speed or observations.requested_speed
        ) != self._speed_limit:
            self._limit_speed(speed_limit)
        if observations.faults[0] or path is None:
            return self._stop_robot(observations.faults[0])
        if path.end_reason:
            return self._stop_robot(path.end_reason)
        if not 0.0 <= dt <= MAX_TICK_INTERVAL:
            return self._stop_robot("the clock jumped, so the ODE state was reset")
        (x, y, yaw), architecture = observations.poses[0].tolist(), self._model.architecture
        lookahead_points = transform_into_frame(
            path.sample_lookahead_points((x, y), architecture.look_ahead), (x, y, yaw)
        )
        distances = np.hypot(*lookahead_points.T)
        # An Ackermann base that misses the endpoint cannot turn toward it.
        remaining_distance = max(
            path.remaining_distance, 0.0 if self._robot.wheelbase else distances[-1]
        )
        if remaining_distance <= self._options.goal_tolerance:
            missed_goal = distances[-1] > self._options.goal_tolerance + self._robot.outer_radius
            path.end_reason = (
                f"path: endpoint missed by {distances[-1]:.1f} m" if missed_goal else ARRIVED
            )
            return self._stop_robot(path.end_reason)
        points, proximity = find_nearest_by_sector(
            observations.points[0], self._box, architecture.sectors, architecture.reach
        )
        bearings = lookahead_points / np.maximum(distances, 1e-9)[:, None]
        self.observation = np.concatenate((proximity, bearings.ravel(), self._speed_fraction))
        if dt > 0.0:
            with torch.inference_mode():
                self._advance_control(dt, points, self.observation)
        if not (abs(self.control) < MAX_SPEED).all():
            return self._stop_robot("the ODE state diverged and was reset")
        self.control = self.control.clip(*self._control_limits)
        self.control[0] = min(
            self.control[0], math.sqrt(0.5 * self._robot.deceleration * remaining_distance)
        )
        return self._create_commands()

    def _create_commands(self) -> Commands:
        speed, turn = self.control.tolist()
        if wheelbase := self._robot.wheelbase:
            twist = speed, 0.0, speed * math.tan(turn) / wheelbase
            return Commands(np.array([twist]), np.array([turn]), self.reason)
        return Commands(np.array([(speed, 0.0, turn)]), None, self.reason)

    def _limit_speed(self, speed_limit: float | None) -> None:
        """Limit the speed to `speed_limit` in m/s, or to the robot's maximum if it is None."""
        self._speed_limit = speed_limit
        self._vehicle.limit_speed(speed_limit)
        self._control_limits = self._vehicle.low.cpu().numpy(), self._vehicle.high.cpu().numpy()
        self._speed_fraction = [min(self._control_limits[1][0] / float(self._model.scale[0]), 1.0)]

    def _advance_control(self, dt: float, points: Array, observation: Array) -> None:
        state = self._model.scale.new_tensor(np.vstack((self.control, points))[None])
        self._route.signal = signal = self._model.encode_observation(
            state.new_tensor(observation[None])
        )
        field = self._invariant or partial(self._vehicle, signal=signal)
        derivative = partial(field, state.new_zeros(()))
        step_count = math.ceil(dt / self._solver.step - 1e-6) or 1
        for _ in range(step_count):
            state = take_solver_step(derivative, state, dt / step_count, self._solver.method)
        self.reason = ""
        if self._invariant and self._invariant.faults:
            self.reason = "braking: no input satisfies every barrier constraint"
            self._invariant.faults.clear()
            self._brake(dt)
        else:
            self.control = state[0, 0].cpu().numpy()

    def _brake(self, dt: float) -> None:
        """Decelerate along the current arc for `dt` s."""
        braked_indices = [0] if self._robot.wheelbase else [0, 1]
        accel_limits = np.array((self._robot.max_accel, self._robot.max_yaw_accel))
        stopping_time = (abs(self.control) / accel_limits)[braked_indices].max()
        self.control[braked_indices] *= 1.0 - dt / max(stopping_time, dt)

    def _stop_robot(self, reason: str) -> Commands:
        self.reason, self.control = reason, np.zeros(2)
        return self._create_commands()

    @torch.no_grad()  # inference mode would hide derivatives from the trace
    def _warm_up(self) -> None:
        """Trace and compile now, not in the first tick."""
        architecture = self._model.architecture
        points = find_nearest_by_sector(
            transform_into_frame(np.zeros((0, 5)), ZERO),
            self._box,
            architecture.sectors,
            architecture.reach,
        )[0]
        transform_into_frame(np.zeros((1, 2)), ZERO)
        self.control = np.zeros(2)
        self._advance_control(self._solver.step, points, np.zeros(architecture.observation_size))


def load_driver(checkpoint: str | Path, config: Config, **options: object) -> DrivePolicy:
    """Load a driver for `config` from `checkpoint`, a path or a shipped name. Raise InputError.

    `options` are the policy node's: device, invariance, compile, speed and goal_tolerance.
    """
    validated_options = validate_settings(PolicyOptions, options, "load_driver")
    return DrivePolicy.from_checkpoint(checkpoint, config, validated_options)
