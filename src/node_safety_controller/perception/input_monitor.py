"""Receive time and validity of each filter input."""

import math
from typing import Any

from ..array_types import NAN_TRIPLE, Triple
from ..jit.struct import Struct
from ..model.kinematics import is_finite
from ..model.state import StatusCode

MAX_AGE = 1.0  # s; the maximum delay from a reading's stamp to its arrival


def to_triple(values: Any) -> Triple:
    """Convert `values` to three Python floats, which are NaN unless it holds three numbers."""
    try:
        a, b, c = values
        return float(a), float(b), float(c)
    except (TypeError, ValueError, OverflowError):
        return NAN_TRIPLE


def to_finite_triple(values: Any) -> Triple | None:
    return triple if is_finite(triple := to_triple(values)) else None


class InputMonitor(Struct):
    topic: str
    timeout: float
    required: bool  # whether silence is a fault
    required_at_start: bool
    optional: bool  # if false, the first reading makes the input required
    receive_time: float
    stamp: float  # of the last valid reading
    problem: str  # the fault of the last reading; empty if there is none
    rejected_age: float  # s; the last reading's age if it exceeded MAX_AGE, else 0

    def __init__(self, topic: str, timeout: float, required: bool, optional: bool) -> None:
        self.topic, self.timeout = topic, timeout
        self.required_at_start, self.optional = required and not optional, optional
        self.reset()

    def reset(self) -> None:
        """Discard all readings, and the fact that the input has published."""
        self.required = self.required_at_start
        self.clear()

    def clear(self) -> None:
        self.receive_time = self.stamp = -math.inf
        self.set_fault("")

    def set_fault(self, problem: str) -> None:
        self.problem, self.rejected_age = problem, 0.0

    def record_reading(self, t: float, age: float, problem: str) -> bool:
        """Record a reading received at `t` with `age` in s. Return whether it is usable."""
        self.set_fault(problem)
        if not math.isfinite(t + age):
            self.problem = "receive time t or age is not finite"
            return False
        self.receive_time, self.required = t, not self.optional
        if age > MAX_AGE:
            self.problem, self.rejected_age = "check clocks and use_sim_time", age
        if len(self.problem):
            return False
        self.stamp = t - max(age, 0.0)  # a stamp in the future counts as age 0
        return True

    def get_status(self, t: float) -> StatusCode:
        """Return the status with which this input stops the robot at `t`, or PASSED."""
        if abs(t - self.receive_time) <= self.timeout:
            return StatusCode.BAD_INPUT if len(self.problem) else StatusCode.PASSED
        return StatusCode.STALE_INPUT if self.required else StatusCode.PASSED


def describe_input_fault(monitor: InputMonitor, t: float) -> str:
    elapsed_time, problem = t - monitor.receive_time, monitor.problem
    if rejected_age := monitor.rejected_age:
        problem = f"age {rejected_age:.1f} s exceeds the limit of {MAX_AGE:g} s; {problem}"
    if elapsed_time == math.inf:
        problem = problem or "nothing received yet"
    elif elapsed_time > monitor.timeout:
        problem = f"silent for over the timeout of {monitor.timeout:g} s"
    elif elapsed_time < -monitor.timeout:
        problem = "receive time is ahead of the filter's clock"
    return f"{monitor.topic}: {problem or 'stale or invalid at the last tick'}"
