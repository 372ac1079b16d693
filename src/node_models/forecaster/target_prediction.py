"""Prediction of an occluded target's state, with plausibility checks on the forecast."""

import math
from collections import deque
from statistics import median

import numpy as np

from node_safety_controller.array_types import Array

from .online_forecaster import Forecast

MEDIAN_WINDOW = 25  # observations in the median interval and the median innovation
DEFAULT_INTERVAL = 1.0  # s between observations, until the interval is measured
# (s, median intervals): the forecast is used after the longer of the two
OCCLUSION_THRESHOLD = 0.25, 1.5
STOP_THRESHOLD = 0.5, 2.5  # likewise; after it, a missing forecast stops the robot
OUTLIER_THRESHOLD = 0.02, 4.0  # (m, median innovations): an observation beyond their sum is ignored
# s of history to forecast, and the error limit in m
BACKTEST_DURATION, MAX_BACKTEST_ERROR = 2.0, 0.5
SPEED_LIMIT = 0.5, 2.0  # (m/s, multiple of the maximum observed speed), summed
PATH_TIME_STEP = 0.02  # s between forecast points


class TargetPredictor:
    def __init__(self, forecast: Forecast) -> None:
        self._forecast = forecast
        self._horizon_time = (forecast.architecture.horizon or 0) * forecast.step
        self._observation_time = -math.inf
        self._intervals: deque[float] = deque(maxlen=MEDIAN_WINDOW)
        self._innovations: deque[float] = deque(maxlen=MEDIAN_WINDOW)
        self._path: Array | str | None = None  # x and x' at each point, or the failure reason

    def observe(self, t: float, position: Array, innovation: float) -> None:
        """Add an observation. `innovation` is its prediction error in m, infinite after a jump."""
        if 0.0 < t - self._observation_time <= 2 * DEFAULT_INTERVAL:
            self._intervals.append(t - self._observation_time)
        self._observation_time, self._path = t, None
        if innovation == math.inf:
            self._forecast.mark_discontinuity()
        else:
            self._innovations.append(innovation)
            if innovation > OUTLIER_THRESHOLD[0] + OUTLIER_THRESHOLD[1] * median(self._innovations):
                return  # differentiation would amplify the outlier
        self._forecast.observe(t, position)

    def correct(self, t: float, estimate: Array) -> str:
        """Overwrite `estimate` (order, 2) if the target is occluded. Return a stop reason or ""."""
        observation_age = t - self._observation_time
        interval = median(self._intervals or [DEFAULT_INTERVAL])
        if observation_age <= max(OCCLUSION_THRESHOLD[0], OCCLUSION_THRESHOLD[1] * interval):
            return ""
        if self._path is None:
            try:
                self._path = self._predict_validated_path(interval)
            except ValueError as error:
                self._path = f"target lost: {error}"
        if isinstance(self._path, str):
            stop_reason = self._path
        elif (index := round((t - self._forecast.time) / PATH_TIME_STEP)) >= len(self._path):
            stop_reason = f"no target for {self._horizon_time:g} s, which is the forecast horizon"
        else:
            estimate[:] = 0.0
            estimate[:2] = self._path[max(index, 0), : len(estimate)]
            return ""
        return (
            stop_reason
            if observation_age > max(STOP_THRESHOLD[0], STOP_THRESHOLD[1] * interval)
            else ""
        )

    def _predict_validated_path(self, interval: float) -> Array:
        """Return the forecast positions and velocities. Raises ValueError if implausible."""
        forecast = self._forecast
        if self._intervals and interval > (gap := forecast.architecture.gap or math.inf):
            raise ValueError(
                f"a forecast requires observations at most {gap:g} s apart (model.gap); the "
                f"median interval is {interval:.3g} s"
            )
        times = PATH_TIME_STEP * np.arange(round(self._horizon_time / PATH_TIME_STEP) + 2)
        positions = forecast.predict(forecast.time + times)[:, 0]
        velocities = np.gradient(positions, PATH_TIME_STEP, axis=0)

        run = forecast.trajectory
        grid = np.linspace(run.times[0], run.times[-1], 9)
        max_observed_speed = np.hypot(*np.diff(run.interpolate(grid), axis=0).T).max() / max(
            grid[1] - grid[0], PATH_TIME_STEP
        )
        backtest = forecast.copy_until(forecast.time - min(BACKTEST_DURATION, self._horizon_time))
        backtest_error = 0.0
        if backtest.state_estimate is not None:
            backtest_error = math.dist(backtest.predict(forecast.time)[0, 0], run.values[-1, 0])
        too_fast = (
            np.hypot(*velocities.T).max() > SPEED_LIMIT[0] + SPEED_LIMIT[1] * max_observed_speed
        )
        if too_fast or backtest_error > MAX_BACKTEST_ERROR:
            raise ValueError("the target's motion is outside the model's training distribution")
        return np.stack((positions, velocities), axis=1)
