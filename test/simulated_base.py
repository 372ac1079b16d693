"""A differential base from the set that the filter assumes, for tests of the calibration."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np
from recordings import BagBuilder

TIME_STEP = 0.002  # s
COMMAND_PERIOD_STEPS = 25  # 20 Hz


def get_separate_steps(t):
    """Return (vx, wz) as fractions of the top speeds: steps of speed for 12 s, then of yaw rate."""
    phase = int(t / 2.0)
    amplitude = phase % 2 * (1.0, -0.7, 0.9)[phase // 2 % 3]
    return (amplitude, 0.0) if t < 12.0 else (0.0, amplitude)


def get_arc_steps(t):
    """Return (vx, wz) as fractions of the top speeds: every step changes both."""
    phase = int(t / 2.0)
    arcs = ((1.0, 0.5), (0.4, -1.0), (-0.7, 0.3), (0.9, -0.8), (0.3, 1.0), (1.0, 0.2))
    return arcs[phase // 2 % len(arcs)] if phase % 2 else (0.0, 0.0)


@dataclass
class SimulatedBase:
    dead_times: tuple[float, float] = (0.1, 0.1)  # s; each command's is uniform in this range
    lag: float = 0.0  # s
    max_speed: float = 1.0
    max_accel: float = 1.5
    max_decel: float = 1.5
    max_yaw_accel: float = 4.0
    coupling: str = "independent"  # or "per_wheel" or "proportional"

    def simulate_states(self, get_command, rng, seconds=26.0):
        """Return rows (t, commanded vx, commanded wz, vx, wz, x, y, yaw), one each TIME_STEP."""
        pending, target, rows = deque(), (0.0, 0.0), []
        vx = wz = x = y = yaw = 0.0
        fraction = 1.0 - math.exp(-TIME_STEP / self.lag) if self.lag else 1.0
        for index in range(round(seconds / TIME_STEP)):
            t = index * TIME_STEP
            if index % COMMAND_PERIOD_STEPS == 0:
                command = np.multiply(get_command(t), (self.max_speed, 2.0)).tolist()
                pending.append((t + rng.uniform(*self.dead_times), command))
            rows.append((t, *command, vx, wz, x, y, yaw))
            while pending and pending[0][0] <= t + TIME_STEP / 2:
                target = pending.popleft()[1]
            is_braking = (target[0] - vx) * vx < 0.0 and abs(vx) > 1e-4
            max_dv = (self.max_decel if is_braking else self.max_accel) * TIME_STEP
            max_dw = self.max_yaw_accel * TIME_STEP
            linear, angular = self._limit_efforts(
                fraction * (target[0] - vx) / max_dv, fraction * (target[1] - wz) / max_dw
            )
            vx += linear * max_dv
            wz += angular * max_dw
            x += vx * math.cos(yaw) * TIME_STEP
            y += vx * math.sin(yaw) * TIME_STEP
            yaw += wz * TIME_STEP
        return np.array(rows)

    def _limit_efforts(self, linear, angular):
        """Limit the accelerations, which are fractions of each axis's limit."""
        if self.coupling == "proportional":
            total = max(abs(linear) + abs(angular), 1.0)
            return linear / total, angular / total
        if self.coupling == "per_wheel":
            left, right = (min(max(linear + side * angular, -1.0), 1.0) for side in (-1, 1))
            return (left + right) / 2, (right - left) / 2
        return min(max(linear, -1.0), 1.0), min(max(angular, -1.0), 1.0)


def record_states(states, rng, rate=50, noise=0.01):
    """Return a recording of the commands in `states`, and of odometry at about `rate` Hz."""
    recording = BagBuilder()
    for t, vx, wz in states[::COMMAND_PERIOD_STEPS, :3].tolist():
        recording.add_command(t, vx, yaw_rate=wz)
    for t, _, _, vx, wz, x, y, yaw in states[3 :: round(1 / rate / TIME_STEP)].tolist():
        speed, yaw_rate = rng.normal((vx, wz), noise)
        recording.add_odometry(t, x, speed, yaw_rate=yaw_rate, y=y, yaw=yaw)
    return recording
