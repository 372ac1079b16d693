"""An observer that corrects the ODE's target state and its derivatives from measured positions."""

import math

import numpy as np
from scipy.special import factorial

from node_safety_controller.array_types import Array

MEASUREMENT_NOISE = 0.02  # m
BANDWIDTH = 2.0  # rad/s, at 50 measurements per second
MAX_INNOVATION = 1.0  # m; a larger innovation is a position jump, not fast motion


class TargetObserver:
    """Kalman gains for a chain of integrators. The learned ODE propagates the mean."""

    def __init__(self, order: int) -> None:
        index_difference = np.arange(order) - np.arange(order)[:, None]
        self._powers = abs(index_difference) * 1.0
        self._taylor_coefficients = (index_difference >= 0) / factorial(abs(index_difference))
        # Process noise acts on the top derivative.
        self._process_noise = MEASUREMENT_NOISE**2 * 0.02 * BANDWIDTH ** (2 * order)
        self._prior_covariance = np.diag(0.25 ** np.arange(-1.0, order - 1))
        self._covariance = self._prior_covariance

    def reset_estimate(self, estimate: Array, position: Array) -> None:
        estimate[:] = 0.0
        estimate[0] = position
        self._covariance = self._prior_covariance

    def predict_covariance(self, dt: float) -> None:
        transition = self._compute_transition(dt)
        self._covariance = transition.dot(self._covariance).dot(transition.T)
        self._covariance[-1, -1] += self._process_noise * dt

    def correct_estimate(self, estimate: Array, position: Array, age: float) -> float:
        """Update `estimate` (order, 2) in place from `position`, measured `age` s ago.

        Return the innovation's norm in m. If that exceeds MAX_INNOVATION, reset the estimate and
        return infinity.
        """
        measurement_row = self._compute_transition(-age)[0]
        innovation = position - measurement_row.dot(estimate)
        if (innovation_norm := math.hypot(*innovation.tolist())) > MAX_INNOVATION:
            self.reset_estimate(estimate, position)
            return math.inf
        cross_covariance = self._covariance.dot(measurement_row)
        innovation_variance = measurement_row.dot(cross_covariance) + MEASUREMENT_NOISE**2
        cross_column = cross_covariance[:, None]
        estimate += cross_column * (innovation / innovation_variance)
        covariance = self._covariance - cross_column * cross_covariance / innovation_variance
        self._covariance = 0.5 * (covariance + covariance.T)
        return innovation_norm

    def _compute_transition(self, dt: float) -> Array:
        """Return the Taylor matrix with dt^(j - i) / (j - i)! on and above the diagonal."""
        return self._taylor_coefficients * dt**self._powers
