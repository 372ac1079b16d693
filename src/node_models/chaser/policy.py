"""The chaser as a feedback policy for any number of robots; no ROS imports and no clock."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from node_safety_controller.array_types import Array
from node_safety_controller.config.file_loader import POLICY, find_shipped_directory
from node_safety_controller.config.parameters import KINEMATICS, Config
from node_safety_controller.errors import InputError

from ..forecaster.base_compensation import BaseCompensator
from ..forecaster.model import Forecaster
from ..forecaster.online_forecaster import Forecast
from ..forecaster.settings import ForecasterArchitecture
from ..forecaster.target_prediction import TargetPredictor
from ..policy.parameters import DEFAULT_POLICY_OPTIONS, MAX_SPEED, PolicyParameters
from ..policy.protocol import Commands, Observations, ObservationSpec, RobotMask, TargetObservation
from ..settings import ChaserArchitecture, Solver
from ..training.checkpoint import read_checkpoint
from ..training.weights import load_weights
from .formation import compute_slot_offsets
from .model import Chaser
from .observer import TargetObserver
from .stepper import StepFunction, create_chase_step

MAX_TICK_INTERVAL = 1.0  # s; a longer interval between ticks resets the ODE, which bounds the work
CONTROL_POINT_OFFSET = 0.25  # m; a nonholonomic base controls a point this far ahead of its axle


def _view_as_complex(pairs: Array) -> NDArray[np.complex128]:
    """Return a view of `pairs` (..., 2) as x + iy."""
    return pairs.view(np.complex128)[..., 0]


class ChasePolicy:
    """A policy that holds robot i at the target plus `offsets[i]`, and predicts a lost target."""

    observation_spec = ObservationSpec(target=True)

    def __init__(
        self,
        model: Chaser,
        solver: Solver,
        offsets: ArrayLike,
        kinematics: str = "holonomic",
        max_blind: float = DEFAULT_POLICY_OPTIONS.max_blind,
        forecaster: Forecaster | None = None,
    ) -> None:
        """Create the policy. `forecaster` models either the target or the robots' base dynamics."""
        if kinematics not in KINEMATICS:
            raise InputError(f"kinematics: is {kinematics!r}; use one of {', '.join(KINEMATICS)}")
        self._offsets = np.array(offsets, dtype=float, order="C").reshape(-1, 2)
        robot_count, order = len(self._offsets), model.architecture.order
        self.observation_spec = self.observation_spec._replace(robot_count=robot_count)
        self.solver_step = create_chase_step(model, solver.method, robot_count)
        # Without a velocity block in the state, a 1 s Euler step adds the velocity to the position.
        self._euler_step = (
            None if model.has_velocity_state else create_chase_step(model, "euler", robot_count)
        )
        self._max_step, self._max_error = solver.step, model.architecture.reach
        self._is_holonomic = kinematics == "holonomic"
        self._target_timeout = max_blind
        # Row 0 is the target's state; the other rows are the robots' slot errors.
        self._state = np.zeros((1 + robot_count, order, 2))
        role = forecaster and forecaster.architecture.role
        self._target_forecast = Forecast(forecaster) if forecaster and role == "target" else None
        self._base_forecasts = [
            Forecast(forecaster) for _ in self._offsets if forecaster and role != "target"
        ]
        self._base_compensators: dict[int, BaseCompensator] = {}  # by robot index
        self.reset()

    @classmethod
    def from_parameters(cls, parameters: PolicyParameters, config: Config | None) -> "ChasePolicy":
        return load_policy(
            parameters.checkpoint,
            compute_slot_offsets(parameters),
            parameters.kinematics,
            parameters.device,
            parameters.max_blind,
        )

    def reset(self, mask: RobotMask | None = None) -> None:
        """Discard the state of the robots in `mask`; if that is all robots, also the target's."""
        mask = np.ones(len(self._offsets), bool) if mask is None else mask
        self._state[1:][mask] = 0.0
        for index, forecast in enumerate(self._base_forecasts):
            if mask[index]:
                forecast.reset()
                self._base_compensators[index] = BaseCompensator(forecast)
        if mask.all():
            self._reset_target()

    def _reset_target(self) -> None:
        self.reason = ""  # why the last step stopped every robot, or ""
        self._state[0], self._observer = 0.0, TargetObserver(self._state.shape[1])
        self._last_step_time = self._target_time = -math.inf
        self._pending_observation: TargetObservation | None = None
        self._latest_observation: TargetObservation | None = None  # given to compute_commands
        self._forecast_fault = ""  # why an occluded target is no longer forecast
        self._target_predictor = None
        if self._target_forecast:
            self._target_forecast.reset()
            self._target_predictor = TargetPredictor(self._target_forecast)

    def compute_commands(self, observations: Observations) -> Commands:
        # The observer must process each measurement only once.
        if observations.target is not self._latest_observation:
            self._pending_observation = self._latest_observation = observations.target
        twists = self.step(observations.time, observations.poses)
        return Commands(twists, stop_reason=self.reason)

    def observe_target(self, t: float, position: ArrayLike) -> None:
        """Record the target's `position` (x, y) in odom at time `t`; ignore non-finite values."""
        point = np.array(position, dtype=float)
        if all(map(math.isfinite, (t, *point.flat))):
            self._pending_observation = TargetObservation(t, point)

    @property
    def target(self) -> Array:
        """The target's estimated position."""
        return self._state[0, 0].copy()

    def step(self, t: float, poses: ArrayLike) -> Array:
        """Return a body-frame nominal command (vx, vy, wz) for each of `poses` (x, y, yaw) in odom.

        A robot whose pose is not finite gets a zero command, and its error state is reset.
        """
        poses = np.array(poses, dtype=float, order="C").reshape(len(self._offsets), 3)
        commands = self._compute_twists(t, poses)
        for index, compensator in self._base_compensators.items():
            commands[index] = compensator.compensate_command(t, poses[index], commands[index])
        return commands

    def _compute_twists(self, t: float, poses: Array) -> Array:
        self._track_target(t)
        if not t - self._target_time <= self._target_timeout:
            return self._stop_robots(
                self._forecast_fault or f"no target within the last {self._target_timeout:g} s"
            )
        if self._target_predictor:
            self._forecast_fault = self._target_predictor.correct(t, self._state[0])
            if self._forecast_fault:
                return self._stop_robots(self._forecast_fault)
        is_finite = np.isfinite(poses)
        invalid_pose = None if is_finite.all() else ~is_finite.all(axis=1)
        if invalid_pose is not None:
            poses = np.where(is_finite, poses, 0.0)

        # Feedback: the measured error replaces the ODE's predicted error.
        error = _view_as_complex(poses[:, :2] - self._offsets - self._state[0, 0])
        _view_as_complex(self._state)[1:, 0] = error * (
            self._max_error / np.maximum(abs(error), self._max_error)
        )
        if invalid_pose is not None:
            self._state[1:][invalid_pose] = 0.0
        if self._euler_step:
            derivatives = self._integrate_state(self._euler_step, 1.0, 1)[:, 0] - self._state[:, 0]
        else:
            derivatives = self._state[:, 1]
        velocity = derivatives[1:] + derivatives[0]
        if not abs(velocity).max(initial=0.0) < MAX_SPEED:
            return self._stop_robots("the ODE state diverged and was reset")
        self.reason = ""
        if invalid_pose is not None:
            velocity[invalid_pose] = 0.0
        return self._convert_to_body_commands(velocity, poses[:, 2])

    def _track_target(self, t: float) -> None:
        dt, self._last_step_time = t - self._last_step_time, t
        if not 0.0 <= dt <= MAX_TICK_INTERVAL:
            self._target_time = -math.inf
        elif dt > 0.0 and self._target_time > -math.inf:
            step_count = math.ceil(dt / self._max_step)
            self._state[:] = self._integrate_state(self.solver_step, dt / step_count, step_count)
            self._observer.predict_covariance(dt)
        observation, self._pending_observation = self._pending_observation, None
        if observation and abs(age := t - observation[0]) <= MAX_TICK_INTERVAL:
            if self._target_time == -math.inf:
                self._state[:] = 0.0
                self._observer.reset_estimate(self._state[0], observation[1])
            innovation_norm = self._observer.correct_estimate(self._state[0], observation[1], age)
            if self._target_predictor:
                self._target_predictor.observe(*observation, innovation_norm)
            self._target_time = observation[0]

    def _integrate_state(self, take_step: StepFunction, h: float, step_count: int) -> Array:
        """Return the state after `step_count` steps of `h` s.

        The target is moved to the origin for the steps: far from it, float32 would lose the motion.
        """
        state = self._state.copy()
        state[0, 0] = 0.0
        for _ in range(step_count):
            state[:] = take_step(state, h)
        state[0, 0] += self._state[0, 0]
        return state

    def _stop_robots(self, reason: str) -> Array:
        self.reason, self._target_time = reason, -math.inf
        return np.zeros((len(self._offsets), 3))

    def _convert_to_body_commands(self, velocity: Array, yaw: Array) -> Array:
        body_velocity = _view_as_complex(velocity) * np.exp(-1j * yaw)
        commands = np.zeros((len(yaw), 3))
        commands[:, 0] = body_velocity.real
        if self._is_holonomic:
            commands[:, 1] = body_velocity.imag
        else:
            commands[:, 2] = body_velocity.imag / CONTROL_POINT_OFFSET
        return commands


def load_policy(
    checkpoint: str | Path,
    offsets: ArrayLike,
    kinematics: str = "holonomic",
    device: str = DEFAULT_POLICY_OPTIONS.device,
    max_blind: float = DEFAULT_POLICY_OPTIONS.max_blind,
) -> ChasePolicy:
    """Load a chaser from `checkpoint`, a path or a shipped name. Raise InputError.

    A forecaster checkpoint is combined with the shipped chaser.
    """
    loaded_checkpoint = read_checkpoint(checkpoint)
    forecaster = None
    if isinstance(
        architecture := loaded_checkpoint.get_chaser_architecture(), ForecasterArchitecture
    ):
        forecaster = load_weights(
            Forecaster(architecture, loaded_checkpoint.solver), loaded_checkpoint, device
        )
        loaded_checkpoint = read_checkpoint(
            find_shipped_directory() / POLICY.directory / f"chaser{POLICY.suffix}"
        )
    assert isinstance(loaded_checkpoint.architecture, ChaserArchitecture)
    model = load_weights(Chaser(loaded_checkpoint.architecture), loaded_checkpoint, device)
    return ChasePolicy(model, loaded_checkpoint.solver, offsets, kinematics, max_blind, forecaster)
