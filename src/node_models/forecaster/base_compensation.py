"""Model-based compensation that makes the base's forecast twist match the nominal command."""

import math

import numpy as np

from node_safety_controller.array_types import Array

from ..data.motion import integrate_travel
from .online_forecaster import Forecast

MAX_CORRECTION_FRACTION = 0.5  # of each component of the nominal command
LOOKAHEAD_TIME = 1.0  # s over which the mean twist should equal the nominal command
INPUT_RANGE_MARGIN = 0.1  # fraction of the recorded command range that is added on each side
MAX_PLAUSIBLE_SPEED = 20.0  # m/s or rad/s; faster motion between samples is a pose jump


class BaseCompensator:
    """A command compensator that never reverses a nominal command or turns a stop into motion.

    A nominal command outside the recorded range passes through unchanged, as do all commands in the
    next LOOKAHEAD_TIME s.
    """

    def __init__(self, forecast: Forecast) -> None:
        self._forecast = forecast
        low, high = forecast.model.input_range.cpu().numpy()
        self._min_command = low - INPUT_RANGE_MARGIN * (high - low)
        self._max_command = high + INPUT_RANGE_MARGIN * (high - low)
        # time of the last out-of-range command or failed forecast
        self._last_bypass_time = -math.inf
        self._pose: Array | None = None
        self._travel, self._correction = np.zeros(3), np.zeros(3)

    def compensate_command(self, t: float, pose: Array, nominal_command: Array) -> Array:
        self._observe_pose(t, pose)
        if ((nominal_command < self._min_command) | (nominal_command > self._max_command)).any():
            self._last_bypass_time = t
        command = nominal_command
        bypass_expired = abs(t - self._last_bypass_time) > LOOKAHEAD_TIME
        if bypass_expired and nominal_command.any() and self._forecast.state_estimate is not None:
            candidate = np.clip(
                nominal_command + self._correction, self._min_command, self._max_command
            )
            magnitude = abs(nominal_command)
            try:
                start_travel, end_travel = self._forecast.predict(
                    [t, t + LOOKAHEAD_TIME], candidate
                )[:, 0]
            except ValueError:  # no forecast is available
                self._last_bypass_time = t
            else:  # one fixed-point iteration per tick toward mean twist = nominal command
                tracking_error = candidate - (end_travel - start_travel) / LOOKAHEAD_TIME
                correction = np.clip(
                    tracking_error,
                    -MAX_CORRECTION_FRACTION * magnitude,
                    MAX_CORRECTION_FRACTION * magnitude,
                )
                command = np.clip(
                    nominal_command + correction, self._min_command, self._max_command
                )
        self._correction = command - nominal_command
        self._forecast.apply(t, command)
        return command

    def _observe_pose(self, t: float, pose: Array) -> None:
        previous_pose, self._pose = self._pose, pose.copy() if np.isfinite(pose).all() else None
        if self._pose is None or previous_pose is None:
            self._forecast.reset()
        else:
            displacement = np.diff(integrate_travel(np.stack((previous_pose, pose))), axis=0)[0]
            if not abs(displacement).max() <= MAX_PLAUSIBLE_SPEED * max(
                t - self._forecast.time, 0.0
            ):
                self._forecast.reset()
            self._travel = self._travel + displacement
        self._forecast.observe(t, self._travel)
